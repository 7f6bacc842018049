// Adds the keys that links and fields do not have by themselves: "/" for the search, and the arrows within a [data-arrows].

export function watchKeys() {
  document.addEventListener("keydown", (event) => {
    const { target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || !(target instanceof HTMLElement) || target instanceof HTMLInputElement) return;
    const next = event.key === "/" ? document.querySelector("input") : neighbour(target, event.key);
    if (next) {
      event.preventDefault();
      next.focus();
    }
  });
}

/**
 * @param {HTMLElement} from
 * @param {string} key
 */
function neighbour(from, key) {
  const links = [...(from.closest("[data-arrows]")?.querySelectorAll("a") ?? [])];
  const at = links.findIndex((link) => link === from);
  const { left } = from.getBoundingClientRect();
  const inColumn = (/** @type {HTMLElement} */ link) => Math.abs(link.getBoundingClientRect().left - left) < 4;
  switch (key) {
    case "ArrowRight":
      return links[at + 1];
    case "ArrowLeft":
      return links[at - 1];
    case "ArrowDown":
      return links.slice(at + 1).find(inColumn);
    case "ArrowUp":
      return links.slice(0, at).findLast(inColumn);
    case "Home":
      return links.at(0);
    case "End":
      return links.at(-1);
  }
}
