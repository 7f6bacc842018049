// Draws what is around every view: the tabs, and the notices that say when the view cannot be trusted.

import { h } from "../dom.js";
import { number } from "../format.js";
import { link } from "../route.js";

/** @import {Connection} from "../feed.js" */
/** @import {Header, Tone} from "../types.js" */

const tabs = { overview: "Overview", nodes: "Nodes", volumes: "Volumes", operations: "Operations" };

/**
 * @param {string} current
 * @param {Header | undefined} header
 * @param {boolean} stale
 */
export function bar(current, header, stale) {
  const running = header?.running ?? 0;
  return [
    h("span.brand", {}, h("img", { src: "logo.svg", alt: "", width: 24, height: 24 }), "lvmplane"),
    h("nav", { "aria-label": "Views" }, Object.entries(tabs).map(([view, title]) =>
      h("a", { href: link(view), "aria-current": view === current && "page" }, title,
        view === "operations" && running > 0 && h("span.count", {}, number(running))))),
    h("span.connection", { class: stale ? "bad" : header ? "good" : "idle" },
      h("span.target", {}, header?.target), h("span.dot"), stale ? "Not connected" : header ? "Live" : "Connecting"),
  ];
}

/**
 * @param {Connection} connection
 * @param {Header | undefined} header
 */
export function notices(connection, header) {
  const old = header ? "What you see may be out of date. " : "";
  if (connection === "locked") return notice("bad", "This page needs its key.", "Open the whole address that lvmplane ui printed. Each run has a new one.");
  if (connection === "lost") return notice("bad", "The connection to lvmplane ui is lost.", old + "If it has stopped, start it again and open the address that it prints.");
  if (header?.lost) return notice("bad", "The connection to the control plane is lost.", `${old}Still trying: ${header.lost}`);
  return header?.refused.map((text) => notice("warn", "", text));
}

/**
 * @param {Tone} tone
 * @param {string} title
 * @param {string} text
 */
function notice(tone, title, text) {
  return h("p.notice", { class: tone }, title && h("strong", {}, title, " "), text);
}
