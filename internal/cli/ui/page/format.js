// Writes figures for a person.

/** @import {Share} from "./types.js" */

const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/**
 * Writes a size in binary units, to about three digits.
 * @param {number} size
 */
export function bytes(size) {
  let unit = 0;
  for (; Math.abs(size) >= 1024; unit++) size /= 1024;
  return `${Number(size.toFixed(Math.abs(size) < 10 ? 2 : Math.abs(size) < 100 ? 1 : 0))} ${units[unit]}`;
}

/** @param {Share} share */
export function fraction({ part, whole }) {
  return whole > 0 ? part / whole : 0;
}

/**
 * Rounds down, as the command line does.
 * @param {Share} share
 */
export function percent({ part, whole }) {
  return `${whole > 0 ? Math.floor((part * 100) / whole) : 0}%`;
}

/** @param {Share} share */
export function amount({ part, whole }) {
  return `${bytes(part)} of ${bytes(whole)}`;
}

/** @param {number} n */
export function number(n) {
  return n.toLocaleString("en");
}

/**
 * @param {number} n
 * @param {string} noun
 */
export function count(n, noun) {
  return `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 120) return `${Math.max(Math.floor(seconds), 0)} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 2 * 86400) return `${Math.floor(seconds / 3600)} h`;
  return `${number(Math.floor(seconds / 86400))} days`;
}

/** @param {number} time */
export function age(time) {
  return time ? duration((Date.now() - time) / 1000) : "";
}

/**
 * Turns a word of the API, such as "MoveVolume", into "Move volume".
 * @param {string} word
 */
export function spaced(word) {
  return word.replace(/(?<=[a-z])[A-Z]/g, (letter) => " " + letter.toLowerCase());
}

/**
 * Joins the parts that are not empty.
 * @param {(string | false)[]} parts
 */
export function list(...parts) {
  return parts.filter(Boolean).join(" · ");
}
