// Draws operations, with their steps and progress.

import { h } from "../dom.js";
import { age, amount, duration, percent, spaced } from "../format.js";
import { badge, message, meter, nodeLink } from "./widgets.js";

/** @import {Operation, Share} from "../types.js" */

/** @param {Operation[]} operations */
export function operationList(operations) {
  return h("ul.operations", {}, operations.map(operation));
}

/** @param {Operation} o */
function operation(o) {
  const when = o.finished ? `${age(o.finished)} ago, after ${duration((o.finished - o.created) / 1000)}` : `for ${age(o.created)}`;
  return h("li", { "data-key": o.id },
    h("div.what", {},
      h("p", {}, h("b", {}, spaced(o.kind)), " ", o.subject),
      h("p.muted", {}, o.node && nodeLink(o.node), o.target && [" → ", nodeLink(o.target)], o.node && " · ", when)),
    h("div.how", {},
      !o.finished && steps(o),
      o.progress && progress(o.progress),
      o.message && h("p.muted", {}, message(o.message)),
      o.cancellable && h("p.muted.cancel", {}, "To stop it: ", h("code", {}, `lvmplane operation cancel ${o.id}`))),
    badge(o.state));
}

/** @param {Operation} operation */
function steps({ steps, step }) {
  const at = steps.indexOf(step);
  if (at < 0 || steps.length < 2) return step && h("p.step", {}, spaced(step));
  return h("ol.steps", {}, steps.map((name, i) => h("li", { class: i < at && "done", "aria-current": i === at && "step" }, spaced(name))));
}

/** @param {Share} done */
function progress(done) {
  return h("div.progress", { role: "progressbar", "aria-label": "Progress", "aria-valuenow": parseInt(percent(done)), "aria-valuetext": amount(done) },
    meter(done, false), h("span.muted", {}, amount(done)), h("b", {}, percent(done)));
}
