// Follows the address, and draws its view from the latest report.

import { render } from "./dom.js";
import { follow } from "./feed.js";
import { takeKey } from "./key.js";
import { watchKeys } from "./keyboard.js";
import { bar, notices } from "./parts/frame.js";
import { empty } from "./parts/widgets.js";
import { currentRoute, link, linkWith } from "./route.js";
import { watchTips } from "./tip.js";
import { node } from "./views/node.js";
import { nodes } from "./views/nodes.js";
import { operations } from "./views/operations.js";
import { overview } from "./views/overview.js";
import { volume } from "./views/volume.js";
import { volumes } from "./views/volumes.js";

/** @import {Content} from "./dom.js" */
/** @import {Connection} from "./feed.js" */
/** @import {Frame, Header} from "./types.js" */

/**
 * Each view has the name of its report, and is under a tab.
 * @type {Map<string, {tab: string, draw: (report: never, header: Header) => Content}>}
 */
const views = new Map([
  ["overview", { tab: "overview", draw: overview }],
  ["nodes", { tab: "nodes", draw: nodes }],
  ["node", { tab: "nodes", draw: node }],
  ["volumes", { tab: "volumes", draw: volumes }],
  ["volume", { tab: "volumes", draw: volume }],
  ["operations", { tab: "operations", draw: operations }],
]);

const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {Connection} */
let connection = "live";
/** @type {Header | undefined} */
let header;
/** @type {Frame<unknown> | undefined} */
let frame;
let subject = "";
let following = new AbortController();

function navigate() {
  takeKey();
  const { view, params } = currentRoute();
  if (!views.has(view)) return location.replace(link("overview"));
  // A new search or order keeps what is shown, and the focus, until its report comes.
  const next = [view, params.get("name"), params.get("id")].join("/");
  if (next !== subject) {
    if (subject) element("view").focus({ preventScroll: true });
    [subject, frame] = [next, undefined];
    scrollTo(0, 0);
  }
  following.abort();
  following = new AbortController();
  follow(`api/${view}?${params}`, following.signal, (now, news) => {
    [connection, frame, header] = [now, news ?? frame, news?.header ?? header];
    draw();
  });
  draw();
}

function draw() {
  const view = views.get(currentRoute().view);
  if (!view) return;
  const stale = connection !== "live" || Boolean(header?.lost);
  render(element("bar"), bar(view.tab, header, stale));
  render(element("notices"), notices(connection, header));
  const main = element("view");
  if (frame && !frame.header.loading) render(main, view.draw(/** @type {never} */ (frame.view), frame.header));
  else render(main, !stale && empty("Loading…"));
  main.classList.toggle("stale", stale);
  document.title = [main.querySelector("h1")?.textContent, "lvmplane"].filter(Boolean).join(" · ");
}

document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  history.replaceState(null, "", linkWith({ [target.name]: target.value, page: "" }));
  navigate();
});
addEventListener("hashchange", navigate);
watchKeys();
watchTips(element("tip"));
navigate();
