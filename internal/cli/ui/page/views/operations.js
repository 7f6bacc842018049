// The long work that is under way, and the latest that has finished.

import { h } from "../dom.js";
import { number } from "../format.js";
import { operationList } from "../parts/operation.js";
import { card, empty, heading } from "../parts/widgets.js";

/** @import {Header, Operations} from "../types.js" */

/**
 * @param {Operations} operations
 * @param {Header} header
 */
export function operations({ running, finished }, header) {
  return [
    heading("Operations", null, "Moves, copies, backups, restores, erasures and repairs"),
    card("Under way", header.running > running.length && h("span.muted", {}, `${number(running.length)} of ${number(header.running)}`),
      running.length > 0 ? operationList(running) : empty("Nothing is under way.")),
    card("Finished lately", null, finished.length > 0 ? operationList(finished) : empty("Nothing has finished yet.")),
  ];
}
