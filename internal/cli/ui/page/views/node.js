// One node: what is wrong with it, and its storage as a picture.

import { h } from "../dom.js";
import { age, list } from "../format.js";
import { operationList } from "../parts/operation.js";
import { picture } from "../parts/picture.js";
import { problems } from "../parts/problems.js";
import { badge, card, chips, empty, heading } from "../parts/widgets.js";
import { link, param } from "../route.js";

/** @import {NodeReport} from "../types.js" */

/** @param {NodeReport | null} n */
export function node(n) {
  const volumes = (/** @type {string} */ title) => h("a", { href: link("volumes", { q: `node:${param("name")}`, sort: "-used" }) }, title);
  if (!n) return [heading(param("name"), null, null), h("div.card", {}, empty("There is no such node.", ["It may have been removed. ", volumes("Look for its volumes")]))];
  return [
    heading(n.name, badge(n.state), [list(n.since > 0 && `Its state last changed ${age(n.since)} ago`, n.agent && `agent ${n.agent}`), chips(n.labels)]),
    n.problems.length > 0 && h("div.card.health", { class: `state-${n.state.tone}` }, problems(n.problems)),
    card("Storage", volumes("List its volumes"), picture(n)),
    n.operations.length > 0 && card("Operations under way", null, operationList(n.operations)),
  ];
}
