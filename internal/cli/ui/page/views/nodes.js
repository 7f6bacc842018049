// The map of the fleet, with a search and a choice of what it shows.

import { h } from "../dom.js";
import { count, number } from "../format.js";
import { fleetMap, fullness } from "../parts/map.js";
import { badge, card, choice, empty, heading, message, nodeLink, search } from "../parts/widgets.js";
import { param } from "../route.js";

/** @import {Scale} from "../parts/map.js" */
/** @import {Fleet, Tile} from "../types.js" */

const mostCards = 24;
const mostTroubled = 50;

/** @param {Fleet} fleet */
export function nodes(fleet) {
  if (fleet.nodes.length === 0) return [heading("Nodes", null, null), h("div.card", {}, noNodes())];
  /** @type {Scale} */
  const scale = { measure: param("measure") === "reserved" ? "reserved" : "used", class: param("class") };
  const words = param("q").toLowerCase().split(/\s+/);
  const shown = fleet.nodes.filter((node) => {
    const text = [node.name, node.state.text, ...node.labels].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  if (param("order") === "fullness") shown.sort((a, b) => fullness(b, scale) - fullness(a, scale));
  return [
    heading("Nodes", null, (shown.length < fleet.nodes.length ? `${number(shown.length)} of ` : "") + count(fleet.nodes.length, "node")),
    h("div.tools", {},
      search("Search by name, state or label"),
      fleet.classes.length > 1 && choice("Class", "class", [["", "All classes"], ...fleet.classes.map(classOption)]),
      choice("Measure", "measure", [["", "Used"], ["reserved", "Reserved"]]),
      choice("Order", "order", [["", "By name"], ["fullness", "Fullest first"]])),
    h("div.card", {}, shown.length > 0 ? fleetMap(shown, scale, mostCards) : empty("No node matches the search.")),
    shown.length > mostCards && troubled(shown.filter((node) => node.problem)),
  ];
}

export function noNodes() {
  return empty("No nodes yet.", "A node appears once its agent has connected and a device class selects it.");
}

/**
 * @param {string} name
 * @returns {[string, string]}
 */
function classOption(name) {
  return [name, name];
}

/**
 * Says in words what a square has no room for.
 * @param {Tile[]} nodes
 */
function troubled(nodes) {
  nodes.sort((a, b) => Number(b.state.tone === "bad") - Number(a.state.tone === "bad"));
  return nodes.length > 0 && card("In trouble", h("span.muted", {}, (nodes.length > mostTroubled ? `${mostTroubled} of ` : "") + count(nodes.length, "node")),
    h("ul.conditions", {}, nodes.slice(0, mostTroubled).map((node) =>
      h("li", { "data-key": node.name }, nodeLink(node.name), badge(node.state), h("span.message", {}, message(node.problem))))));
}
