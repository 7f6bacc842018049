// The first view: is it healthy, how full is it, and what is going on.

import { h } from "../dom.js";
import { age, bytes, count, list, number } from "../format.js";
import { fleetMap } from "../parts/map.js";
import { operationList } from "../parts/operation.js";
import { problems } from "../parts/problems.js";
import { trend } from "../parts/trend.js";
import { badge, card, empty, gauge, message, meter, nodeLink } from "../parts/widgets.js";
import { link } from "../route.js";
import { noNodes } from "./nodes.js";

/** @import {Class, Condition, Header, Namespace, Overview} from "../types.js" */

/**
 * @param {Overview} o
 * @param {Header} header
 */
export function overview(o, header) {
  const { nodes } = o.fleet;
  return [
    h("section.card.health", { class: `state-${o.verdict.tone}` },
      h("div.verdict", {},
        h("span.sign", { class: o.verdict.tone, "aria-hidden": "true" }),
        h("div", {}, h("h1", {}, `The cluster ${o.verdict.text}`), h("p.muted", {}, list(header.cluster, o.leader && `led by ${o.leader}`, o.version && `version ${o.version}`))),
        totals(o)),
      problems(o.problems)),
    card("Fleet", h("a", { href: link("nodes") }, "All nodes"), nodes.length > 0 ? fleetMap(nodes, { measure: "used", class: "" }, 8) : noNodes()),
    h("div.cards", {},
      card("Device classes", null, o.classes.length > 0 ? o.classes.map(deviceClass) : empty("No device classes.", "They come from the spec.")),
      card("Fullest pools", null, o.pools.length === 0 ? empty("No thin pools.") : o.pools.map((pool) =>
        h("div.item", { "data-key": `${pool.node}/${pool.class}` }, gauge([nodeLink(pool.node), " ", h("span.muted", {}, pool.class)], pool.data), trend(pool)))),
      card("Space by namespace", null, o.namespaces.length > 0 ? o.namespaces.map((n) => namespace(n, o.namespaces[0].used)) : empty("No volumes."))),
    card("Operations under way", h("a", { href: link("operations") }, "All operations"),
      o.running.length > 0 ? operationList(o.running) : empty("Nothing is under way.")),
    o.conditions.length > 0 && card("Conditions", null, h("ul.conditions", {}, o.conditions.map(condition))),
  ];
}

/** @param {Overview} o */
function totals({ fleet, volumes, snapshots, backups }) {
  const up = fleet.nodes.filter((node) => node.state.tone !== "bad").length;
  return h("div.totals", {}, [
    [link("nodes"), `${number(up)}/${number(fleet.nodes.length)}`, "Nodes ready"],
    [link("volumes"), number(volumes), "Volumes"],
    [link("volumes", { kind: "snapshot" }), number(snapshots), "Snapshots"],
    [link("volumes", { kind: "backup" }), number(backups), "Backups"],
  ].map(([href, figure, title]) => h("a", { href }, h("b", {}, figure), " ", title)));
}

/** @param {Class} c */
function deviceClass(c) {
  return h("div.item.class", {},
    h("p", {}, h("a", { href: link("nodes", { class: c.name }) }, h("b", {}, c.name)), " ",
      h("span.muted", {}, list(c.default && "default", `${number(c.ready)} of ${count(c.desired, "node")}`, `${bytes(c.available)} available`))),
    c.thin && gauge("Used", c.used), gauge("Reserved", c.reserved));
}

/**
 * @param {Namespace} namespace
 * @param {number} most
 */
function namespace({ name, volumes, used }, most) {
  return h("div.item.gauge", { "data-key": name },
    h("span.title", {}, h("a", { href: link("volumes", { q: `namespace:${name}`, sort: "-used" }) }, name || "No claim")),
    h("span.figures", {}, h("span.muted", {}, count(volumes, "volume")), " ", h("b", {}, bytes(used))),
    meter({ part: used, whole: most }, false));
}

/** @param {Condition} condition */
function condition({ type, status, message: text, since }) {
  return h("li", {}, h("b", {}, type), badge(status), h("span.message", {}, message(text)), h("span.muted", {}, since > 0 && `for ${age(since)}`));
}
