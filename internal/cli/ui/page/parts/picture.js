// Draws a node as one picture, with a column for each volume group: its disks, the group, its pool and its volumes.

import { h } from "../dom.js";
import { bytes, count, list, number, spaced } from "../format.js";
import { link } from "../route.js";
import { rowLink } from "./table.js";
import { treemap } from "./treemap.js";
import { trend } from "./trend.js";
import { badge, empty, gauge, message } from "./widgets.js";

/** @import {Content} from "../dom.js" */
/** @import {Badge, Disk, Group, NodeReport, Row} from "../types.js" */

/** @typedef {{weight: number, href: string, key: string, classes: string, title: string, figure: string, label: string}} Piece */

/** The shape that the volumes are laid out for. It is then stretched to their column. */
const shape = { x: 0, y: 0, width: 1.6, height: 1 };
const hues = 6;

/** @param {NodeReport} node */
export function picture({ name, groups, spare }) {
  if (groups.length + spare.length === 0) return empty("This node has no disks.", "Its agent has reported none that it could use.");
  const namespaces = [...new Set(groups.flatMap((group) => group.largest.map((row) => row.namespace)))].filter(Boolean).sort();
  const hue = (/** @type {string} */ namespace) => (namespace ? `hue-${namespaces.indexOf(namespace) % hues}` : "");
  return [
    h("div.picture", {},
      groups.map((group) => h("div.column", { class: group.pool ? "thin" : "thick", role: "group", "aria-label": `Class ${group.class}` },
        h("div.disks", {}, group.disks.length > 0 ? group.disks.map(disk) : h("div.layer.absent", {}, "No disk")),
        volumeGroup(group), pool(group), volumes(name, group, hue))),
      spare.length > 0 && h("div.spare", { role: "group", "aria-label": "Other disks" }, spare.map(disk))),
    namespaces.length > 0 && h("div.legend", {}, namespaces.map((namespace) => h("span", {}, h("span.swatch", { class: hue(namespace) }), namespace))),
  ];
}

/**
 * @param {string} kind
 * @param {string} name
 * @param {Badge | null} state
 * @param {Content[]} content
 */
function layer(kind, name, state, ...content) {
  return h("div.layer", { class: `state-${state?.tone ?? "good"}` },
    h("div.name", {}, h("span", {}, h("span.kind", {}, kind), h("b", {}, name)), state && badge(state)), ...content);
}

/** @param {Disk} disk */
function disk({ name, size, model, state, why }) {
  return layer("Disk", name, state, h("p.muted", {}, list(size > 0 && bytes(size), model)), why && h("p.muted", {}, why));
}

/** @param {Group} group */
function volumeGroup(group) {
  return layer(`Volume group of class ${group.class}`, group.name || "Not made yet", group.state,
    group.reserved.whole > 0 && gauge("Reserved", group.reserved),
    h("p.muted", {}, message(list(group.reserved.whole > 0 && `${bytes(group.available)} available for new volumes`, group.message))));
}

/** @param {Group} group */
function pool({ pool }) {
  if (!pool) return h("div.through", {}, h("span", {}, "No thin pool"));
  return layer("Thin pool", pool.name, null, gauge("Data", pool.data), gauge("Metadata", pool.metadata), trend(pool));
}

/**
 * @param {string} node
 * @param {Group} group
 * @param {(namespace: string) => string} hue
 */
function volumes(node, group, hue) {
  if (group.largest.length === 0) return h("div.layer.absent", {}, "No volumes");
  const pieces = group.largest.map((row) => piece(row, hue(row.namespace)));
  if (group.rest > 0) {
    pieces.push({
      weight: group.restBytes, href: link("volumes", { q: `node:${node} class:${group.class}`, sort: "-used" }), key: "rest", classes: "",
      title: `${number(group.rest)} more`, figure: bytes(group.restBytes), label: `${count(group.rest, "smaller one")}: ${bytes(group.restBytes)}`,
    });
  }
  // What holds next to nothing still gets a piece that can be pointed at.
  const least = Math.max(pieces.reduce((sum, { weight }) => sum + weight, 0) / 100, 1);
  const boxes = treemap(pieces.map(({ weight }) => Math.max(weight, least)), shape);
  const across = (/** @type {number} */ length) => `${((length / shape.width) * 100).toFixed(2)}%`;
  const down = (/** @type {number} */ length) => `${((length / shape.height) * 100).toFixed(2)}%`;
  return h("div.layer", {}, h("span.kind", {}, "Volumes and snapshots, by space held"),
    h("div.treemap", { "data-arrows": "" }, pieces.map(({ href, key, classes, title, figure, label }, i) => {
      const { x, y, width, height } = boxes[i];
      return h("a", {
        href, class: classes, "data-key": key, "data-tip": "", "aria-label": label, tabindex: i === 0 ? 0 : -1,
        style: `left: ${across(x)}; top: ${down(y)}; width: ${across(width)}; height: ${down(height)}`,
      }, h("span", {}, h("b", {}, title), figure));
    })));
}

/**
 * @param {Row} row
 * @param {string} hue
 * @returns {Piece}
 */
function piece(row, hue) {
  const figure = row.kind === "snapshot" ? row.exclusive : row.used;
  const holds = figure === null ? "Its use is not known" : row.kind === "snapshot" ? `Only it holds ${bytes(figure)}` : `Uses ${bytes(figure)} of ${bytes(row.size)}`;
  return {
    weight: row.held, href: rowLink(row), key: row.id, classes: `${row.kind} ${hue} state-${row.state.tone}`,
    title: row.claim ? row.claim.slice(row.namespace.length + 1) : row.name, figure: figure === null ? "" : bytes(figure),
    label: `${row.title}: ${spaced(row.state.text)}\n${row.kind === "snapshot" ? `Snapshot of ${row.source}\n` : ""}${holds}`,
  };
}
