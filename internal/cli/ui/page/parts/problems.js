// Draws what is wrong, and the next step.

import { h } from "../dom.js";
import { link } from "../route.js";
import { message } from "./widgets.js";

/** @import {Problem} from "../types.js" */

/** Finds a command in a sentence, up to the end of its clause. */
const command = /\b((?:lvmplane|kubectl) (?:(?![,;] ).)+)/;

/** @param {Problem[]} found */
export function problems(found) {
  return found.length > 0 && h("ul.problems", { "aria-label": "Problems" }, found.map(({ what, next, node }) =>
    h("li", {},
      h("div", {},
        h("p.what", {}, message(what)),
        h("p.next", {}, h("b", {}, "Next: "), next.split(command).map((part, i) => (i % 2 ? h("code", {}, part) : part)))),
      node && h("a.button", { href: link("node", { name: node }), "aria-label": `Open node ${node}` }, "Open node"))));
}
