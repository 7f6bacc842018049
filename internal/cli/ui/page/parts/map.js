// Draws the fleet: a card for each node of a small one, and a square for each node of a large one.

import { h } from "../dom.js";
import { count, fraction, number, percent, spaced } from "../format.js";
import { link } from "../route.js";
import { badge, filling, full, meter } from "./widgets.js";

/** @import {Room, Tile} from "../types.js" */

/** @typedef {{measure: "used" | "reserved", class: string}} Scale What fullness means. With no class, it is that of a node's fullest. */

/** The fractions at which a square takes the next colour. */
const steps = [0.2, 0.4, 0.6, filling, full];

/**
 * @param {Tile[]} nodes
 * @param {Scale} scale
 * @param {number} cards The most nodes that get a card each.
 */
export function fleetMap(nodes, scale, cards) {
  if (nodes.length <= cards) return h("div.node-cards", { "data-arrows": "" }, nodes.map((node) => nodeCard(node, scale)));
  const side = nodes.length <= 100 ? 40 : nodes.length <= 400 ? 26 : nodes.length <= 1500 ? 18 : 12;
  return [
    h("div.squares", { "data-arrows": "", role: "group", "aria-label": "Nodes. The arrow keys move between them.", style: `--side: ${side}px` },
      nodes.map((node, i) => square(node, scale, i === 0))),
    legend(nodes, scale),
  ];
}

/**
 * Returns a fraction, or -1 for a node that has no room of the kind.
 * @param {Tile} node
 * @param {Scale} scale
 */
export function fullness(node, scale) {
  return Math.max(-1, ...rooms(node, scale).map((room) => fraction(room[scale.measure])));
}

/**
 * @param {Tile} node
 * @param {Scale} scale
 * @returns {Room[]}
 */
function rooms(node, scale) {
  return node.rooms.filter((room) => !scale.class || room.class === scale.class);
}

/**
 * @param {Tile} node
 * @param {Scale} scale
 */
function level(node, scale) {
  const part = fullness(node, scale);
  return part < 0 ? "level-none" : `level-${steps.filter((step) => part >= step).length}`;
}

/**
 * @param {Tile} node
 * @param {Scale} scale
 */
function nodeCard(node, scale) {
  return h("a.node-card", { href: link("node", { name: node.name }), "data-key": node.name, class: `state-${node.state.tone}` },
    h("div.name", {}, h("b", {}, node.name), badge(node.state)),
    h("div.rooms", {}, rooms(node, scale).map((room) => [h("span", {}, room.class), meter(room[scale.measure]), h("b", {}, percent(room[scale.measure]))])),
    h("p.muted", {}, node.problem || (node.volumes > 0 ? `${number(node.volumes)} volumes and snapshots` : "No volumes")));
}

/**
 * @param {Tile} node
 * @param {Scale} scale
 * @param {boolean} first Only one square is in the tab order.
 */
function square(node, scale, first) {
  const label = [
    `${node.name}: ${spaced(node.state.text)}`,
    ...node.rooms.map((room) => `${room.class}: ${percent(room.used)} used, ${percent(room.reserved)} reserved`),
    node.problem,
  ].filter(Boolean).join("\n");
  return h("a.square", {
    href: link("node", { name: node.name }), class: `${level(node, scale)} state-${node.state.tone}`,
    tabindex: first ? 0 : -1, "aria-label": label, "data-tip": "", "data-key": node.name,
  });
}

/**
 * @param {Tile[]} nodes
 * @param {Scale} scale
 */
function legend(nodes, scale) {
  const states = [...Map.groupBy(nodes.filter((node) => node.state.tone !== "good"), (node) => node.state.text).values()];
  return h("div.legend", {},
    h("span.ramp", {}, h("span", {}, scale.measure === "used" ? "Used" : "Reserved"),
      [0, ...steps].map((step, i) => h("span.step", { class: `level-${i}` }, `${step * 100}%`))),
    states.map((group) => h("span", {},
      h("span.square.level-0", { class: `state-${group[0].state.tone}` }), `${spaced(group[0].state.text)}: ${count(group.length, "node")}`)));
}
