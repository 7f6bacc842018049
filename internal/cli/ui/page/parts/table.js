// Draws a table of volumes, snapshots or backups.

import { h } from "../dom.js";
import { age, bytes, number, percent } from "../format.js";
import { link, linkWith, param } from "../route.js";
import { badge, meter, nodeLink } from "./widgets.js";

/** @import {Content} from "../dom.js" */
/** @import {Kind, Row} from "../types.js" */

/**
 * The server sorts by a column's id. A click on a column of figures first puts the greatest on top.
 * @typedef {{id: string, title: string, hint?: string, figure?: boolean, cell: (row: Row) => Content}} Column
 */

const unknown = () => h("span.muted", { title: "Not known" }, "–");
const known = (/** @type {number | null} */ size) => (size === null ? unknown() : bytes(size));
const some = (/** @type {number} */ n) => h("span", { class: n === 0 && "muted" }, number(n));

/** @satisfies {Record<string, Column>} */
const column = {
  name: { id: "name", title: "Name", cell: name },
  state: { id: "state", title: "State", cell: (row) => badge(row.state) },
  source: { id: "source", title: "Volume", cell: (row) => (row.sourceId ? h("a", { href: rowLink(row) }, row.source) : row.source) },
  node: { id: "node", title: "Node", cell: (row) => nodeLink(row.node) },
  class: { id: "class", title: "Class", cell: (row) => row.class },
  store: { id: "store", title: "Store", cell: (row) => row.store },
  size: { id: "size", title: "Size", figure: true, cell: (row) => bytes(row.size) },
  used: { id: "used", title: "Used", hint: "The space that it has mapped", figure: true, cell: (row) => known(row.used) },
  uploaded: { id: "used", title: "Uploaded", hint: "What it added to its store", figure: true, cell: (row) => known(row.used) },
  exclusive: { id: "exclusive", title: "Exclusive", hint: "What deleting it would free", figure: true, cell: (row) => known(row.exclusive) },
  files: {
    id: "files", title: "File system", hint: "How full its file system is", figure: true,
    cell: ({ files }) => (files ? h("span.inline-meter", {}, meter(files), percent(files)) : unknown()),
  },
  snapshots: { id: "snapshots", title: "Snapshots", figure: true, cell: (row) => some(row.snapshots) },
  backups: { id: "backups", title: "Backups", figure: true, cell: (row) => some(row.backups) },
  age: { id: "age", title: "Age", figure: true, cell: (row) => age(row.created) },
};

/** @type {Record<Kind, (keyof typeof column)[]>} */
const layouts = {
  volume: ["name", "state", "node", "class", "size", "used", "exclusive", "files", "snapshots", "backups", "age"],
  snapshot: ["name", "state", "source", "node", "size", "used", "exclusive", "age"],
  backup: ["name", "state", "source", "store", "size", "uploaded", "age"],
};

/**
 * Draws all the columns of a kind, with headings that sort.
 * @param {Kind} kind
 * @param {Row[]} rows
 */
export function sortableTable(kind, rows) {
  return table(layouts[kind].map((id) => column[id]), rows, sortingHeading);
}

/**
 * Draws the snapshots or backups of one volume.
 * @param {Kind} kind
 * @param {Row[]} rows
 */
export function copiesTable(kind, rows) {
  const columns = layouts[kind].filter((id) => id !== "source" && id !== "node").map((id) => column[id]);
  return table(columns, rows, ({ title, hint, figure }) => h("th", { scope: "col", title: hint, class: figure && "figure" }, title));
}

/**
 * Returns the address of a volume, or of the volume of a snapshot or a backup. If that is gone, it is a search for the row.
 * @param {Row} row
 */
export function rowLink(row) {
  const id = row.kind === "volume" ? row.id : row.sourceId;
  return id ? link("volume", { id }) : link("volumes", { kind: row.kind, q: row.id });
}

/** @param {Row} row */
function name(row) {
  return [
    row.kind === "volume" ? h("a", { href: rowLink(row) }, row.title) : row.title,
    row.title !== row.name && h("small.muted", {}, row.name),
  ];
}

/**
 * @param {Column[]} columns
 * @param {Row[]} rows
 * @param {(column: Column) => HTMLElement} heading
 */
function table(columns, rows, heading) {
  return h("div.table", {}, h("table", {},
    h("thead", {}, h("tr", {}, columns.map(heading))),
    h("tbody", {}, rows.map((row) => h("tr", { "data-key": row.id }, columns.map(({ id, title, figure, cell }) =>
      h("td", { class: figure ? "figure" : `column-${id}`, "data-title": title }, cell(row))))))));
}

/** @param {Column} column */
function sortingHeading({ id, title, hint, figure }) {
  const now = param("sort") || "name";
  const descending = now === id || (now !== `-${id}` && (figure || id === "state"));
  return h("th", { scope: "col", class: figure && "figure", "aria-sort": now === id ? "ascending" : now === `-${id}` && "descending" },
    h("a", { href: linkWith({ sort: descending ? `-${id}` : id, page: "" }), title: hint }, title));
}
