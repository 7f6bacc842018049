// Keeps asking the server for one report, while the tab is visible.

import { key } from "./key.js";

/** @import {Frame} from "./types.js" */

/** @typedef {"live" | "lost" | "locked"} Connection "locked" is for a key that is missing, or of another run. */

const interval = 1000;
const timeout = 15000;

/**
 * Calls back after each attempt, with a frame if there is a new one, until the signal stops it.
 * @param {string} path
 * @param {AbortSignal} stop
 * @param {(connection: Connection, frame?: Frame<unknown>) => void} heard
 */
export async function follow(path, stop, heard) {
  let tag = "";
  for (let first = true; !stop.aborted; first = false) {
    const start = performance.now();
    if (first || !document.hidden) {
      const answer = await ask(path, tag, stop);
      if (stop.aborted) return;
      tag = answer.tag;
      heard(answer.connection, answer.frame);
    }
    // A large cluster's reports take longer, and are asked for less often.
    const rest = Math.min(Math.max(interval, 4 * (performance.now() - start)), 5 * interval);
    await new Promise((resolve) => setTimeout(resolve, rest));
  }
}

/**
 * @param {string} path
 * @param {string} tag That of the frame which the page has.
 * @param {AbortSignal} stop
 * @returns {Promise<{connection: Connection, tag: string, frame?: Frame<unknown>}>}
 */
async function ask(path, tag, stop) {
  try {
    const response = await fetch(path, {
      headers: { Authorization: `Bearer ${key()}`, ...(tag && { "If-None-Match": tag }) },
      credentials: "omit",
      signal: AbortSignal.any([stop, AbortSignal.timeout(timeout)]),
    });
    if (response.status === 304) return { connection: "live", tag };
    if (!response.ok) return { connection: response.status === 401 ? "locked" : "lost", tag: "" };
    return { connection: "live", tag: response.headers.get("ETag") ?? "", frame: await response.json() };
  } catch {
    return { connection: "lost", tag: "" };
  }
}
