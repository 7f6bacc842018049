// Reads and writes the address, as in #/volumes?q=db. It holds all that the user has chosen, so every control is a link.

/** @typedef {{view: string, params: URLSearchParams}} Route */
/** @typedef {Record<string, string>} Params */

/** @returns {Route} */
export function currentRoute() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { view: view || "overview", params: new URLSearchParams(query) };
}

/**
 * Returns the address of a view. Empty parameters are left out.
 * @param {string} view
 * @param {Params} params
 */
export function link(view, params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();
  return `#/${view}${query && "?" + query}`;
}

/**
 * Returns the present address with some parameters changed.
 * @param {Params} changes
 */
export function linkWith(changes) {
  const { view, params } = currentRoute();
  return link(view, { ...Object.fromEntries(params), ...changes });
}

/**
 * Returns a parameter of the present address, or "".
 * @param {string} name
 */
export function param(name) {
  return currentRoute().params.get(name) ?? "";
}
