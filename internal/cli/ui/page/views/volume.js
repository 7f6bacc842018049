// One volume, with its snapshots, backups and operations.

import { h } from "../dom.js";
import { age, bytes, list } from "../format.js";
import { operationList } from "../parts/operation.js";
import { problems } from "../parts/problems.js";
import { copiesTable } from "../parts/table.js";
import { badge, card, chips, empty, gauge, heading, nodeLink } from "../parts/widgets.js";

/** @import {Content} from "../dom.js" */
/** @import {Share, Volume} from "../types.js" */

/** @param {Volume | null} v */
export function volume(v) {
  if (!v) return [heading("Volume", null, null), h("div.card", {}, empty("There is no such volume.", "It may have been deleted."))];
  const { row } = v;
  return [
    heading(row.title, badge(row.state), list(`${bytes(row.size)} ${v.thin ? "thin" : "thick"} volume`, row.created > 0 && `made ${age(row.created)} ago`, v.message)),
    v.problems.length > 0 && h("div.card.health", { class: `state-${row.state.tone}` }, problems(v.problems)),
    h("div.cards", {}, card("Details", null, details(v)), card("Space", null, space(v))),
    card("Snapshots", null, v.snapshots.length > 0 ? copiesTable("snapshot", v.snapshots) : empty("No snapshots.", !v.thin && "Only a thin volume can have them.")),
    card("Backups", null, v.backups.length > 0 ? copiesTable("backup", v.backups) : empty("No backups.")),
    v.operations.length > 0 && card("Operations", null, operationList(v.operations)),
  ];
}

/** @param {Volume} v */
function details(v) {
  /** @type {[string, Content][]} */
  const facts = [
    ["Name", v.row.name],
    ["ID", v.row.id],
    ["Node", nodeLink(v.row.node)],
    ["Class", v.row.class],
    ["Logical volume", v.logicalVolume],
    ["File system", v.fileSystem || "None (block)"],
    ["Encryption", v.encrypted && "LUKS2"],
    ["I/O limits", v.limits],
    ["Copy of", v.copyOf],
    ["Labels", v.labels.length > 0 && chips(v.labels)],
  ];
  return h("dl.facts", {}, facts.filter(([, value]) => value).map(([title, value]) => [h("dt", {}, title), h("dd", {}, value)]));
}

/** @param {Volume} volume */
function space({ row: { size, used, exclusive, files }, fileSystem }) {
  const ofSize = (/** @type {number | null} */ part) => (part === null ? null : { part, whole: size });
  return [
    figure("Used", ofSize(used), false, "The space that it has mapped on its node."),
    figure("Exclusive", ofSize(exclusive), false, "What no snapshot or clone shares, and deleting it would free."),
    fileSystem && figure("File system", files, true, "What its files take. It is measured while the volume is mounted."),
  ];
}

/**
 * @param {string} title
 * @param {Share | null} share
 * @param {boolean} warns
 * @param {string} meaning
 */
function figure(title, share, warns, meaning) {
  return h("div.item", {},
    share ? gauge(title, share, warns) : h("div.gauge", {}, h("span.title", {}, title), h("span.muted", {}, "Not known")),
    h("p.note", {}, meaning));
}
