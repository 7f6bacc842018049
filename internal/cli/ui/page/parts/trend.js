// Says where a thin pool's use is heading.

import { h } from "../dom.js";
import { bytes, duration } from "../format.js";

/** @import {Pool} from "../types.js" */

/** A pool that will be full within this many seconds stands out. */
const soon = 86400;

/** @param {Pool} pool */
export function trend({ perHour, untilFull }) {
  if (perHour === null) return h("p.note", {}, "No trend yet");
  if (perHour === 0) return h("p.note", {}, "Steady");
  return h("p.note", {}, `${perHour > 0 ? "Filling" : "Emptying"} by ${bytes(Math.abs(perHour))} an hour`,
    untilFull !== null && [" · ", h("span", { class: untilFull < soon && "soon" }, untilFull > 0 ? `full in ${duration(untilFull)}` : "full")]);
}
