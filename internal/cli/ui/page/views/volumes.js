// The table of volumes, snapshots or backups. The server searches, sorts and pages it.

import { h } from "../dom.js";
import { bytes, count, list, number } from "../format.js";
import { sortableTable } from "../parts/table.js";
import { choice, empty, heading, search } from "../parts/widgets.js";
import { linkWith } from "../route.js";

/** @import {Kind, Table} from "../types.js" */

/** @type {Record<Kind, {title: string, command: string}>} */
const kinds = {
  volume: { title: "Volumes", command: "lvmplane volume create NAME --size 10Gi" },
  snapshot: { title: "Snapshots", command: "lvmplane snapshot create NAME --volume VOLUME" },
  backup: { title: "Backups", command: "lvmplane backup create NAME --volume VOLUME" },
};

/** @param {Table} table */
export function volumes(table) {
  const { kind, matches, total } = table;
  const tab = (/** @type {Kind} */ of) => [kinds[of].title, h("span.count", {}, number(matches[of]))];
  return [
    heading(kinds[kind].title, null,
      list((matches[kind] < total ? `${number(matches[kind])} of ` : "") + count(total, kind), table.size > 0 && `${bytes(table.size)} in size`)),
    h("div.tools", {},
      search("Search by name, claim, node, class, state or label"),
      choice("Kind", "kind", [["", tab("volume")], ["snapshot", tab("snapshot")], ["backup", tab("backup")]])),
    h("div.card.flush", {}, table.rows.length > 0 ? sortableTable(kind, table.rows) : nothing(table)),
    table.pages > 1 && pager(table),
  ];
}

/** @param {Table} table */
function nothing({ kind, total }) {
  if (total > 0) return empty(`No ${kind} matches the search.`, "Every word must match. node:NAME, class:NAME and namespace:NAME match exactly.");
  return empty(`No ${kind}s yet.`, ["To make one: ", h("code", {}, kinds[kind].command)]);
}

/** @param {Table} table */
function pager({ page, pages }) {
  // A link to nowhere stays a link, so that it keeps the focus on the last page.
  const to = (/** @type {string} */ title, /** @type {number} */ target) =>
    h("a.button", { href: linkWith({ page: String(target) }), "aria-disabled": target === page && "true" }, title);
  return h("nav.pager", { "aria-label": "Pages" },
    to("Previous", Math.max(page - 1, 1)), h("span.muted", {}, `Page ${number(page)} of ${number(pages)}`), to("Next", Math.min(page + 1, pages)));
}
