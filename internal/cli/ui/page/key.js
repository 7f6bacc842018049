// Keeps the key from the address that lvmplane ui prints. Unlike a cookie, local storage is not shared with other ports.

const item = "lvmplane-key";

/** Moves a key, if there is one, out of the address, so that a copied link or a screenshot does not give it away. */
export function takeKey() {
  const match = /^#key=(\w+)/.exec(location.hash);
  if (!match) return;
  localStorage.setItem(item, match[1]);
  history.replaceState(null, "", "#/overview");
}

export function key() {
  return localStorage.getItem(item) ?? "";
}
