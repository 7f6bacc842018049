// Builds elements, and updates the document from them. A string only ever becomes text, never markup.

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Content */
/** @typedef {Record<string, string | number | false | undefined>} Attributes */

/**
 * Makes an element. Content that is false, null or empty is left out, and so is an attribute that is false or undefined.
 * @param {string} selector A tag and its classes, as in "td.number".
 * @param {Attributes} attributes With "data-key", the element keeps its identity when its list changes.
 * @param {Content[]} content
 */
export function h(selector, attributes = {}, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) set(element, name, String(value));
  }
  if (classes.length > 0) element.classList.add(...classes);
  element.append(...flatten(content));
  return element;
}

/**
 * Makes an element's children equal to some content. It keeps the elements that it can, and with them the focus and the selection.
 * @param {Element} parent
 * @param {Content[]} content
 */
export function render(parent, ...content) {
  patchChildren(parent, [...h("div", {}, ...content).childNodes]);
}

/** @param {Content[]} content */
function flatten(content) {
  return /** @type {(Node | string)[]} */ (content.flat(2).filter(Boolean));
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {string} value
 */
function set(element, name, value) {
  // The Content-Security-Policy refuses a style attribute, but not the same through the object model.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** @param {Node} node */
function identity(node) {
  return node.nodeName + " " + (node instanceof HTMLElement ? (node.dataset.key ?? "") : "");
}

/**
 * @param {Element} parent
 * @param {ChildNode[]} wanted
 */
function patchChildren(parent, wanted) {
  const spare = Map.groupBy([...parent.childNodes], identity);
  const children = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    return old ? patch(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  const focused = document.activeElement;
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
  // An element that is moved loses the focus.
  if (focused !== document.activeElement && focused instanceof HTMLElement) focused.focus({ preventScroll: true });
}

/**
 * @param {ChildNode} old
 * @param {ChildNode} wanted
 */
function patch(old, wanted) {
  if (old instanceof HTMLElement && wanted instanceof HTMLElement) {
    for (const name of old.getAttributeNames()) {
      if (!wanted.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (old.getAttribute(name) !== value) set(old, name, value);
    }
    if (old instanceof HTMLInputElement && old.value !== old.defaultValue) old.value = old.defaultValue;
    patchChildren(old, [...wanted.childNodes]);
  } else if (old.nodeValue !== wanted.nodeValue) {
    old.nodeValue = wanted.nodeValue;
  }
  return old;
}
