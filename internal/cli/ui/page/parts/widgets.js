// Draws the small things that every view has.

import { h } from "../dom.js";
import { amount, fraction, percent, spaced } from "../format.js";
import { link, linkWith, param } from "../route.js";

/** @import {Content} from "../dom.js" */
/** @import {Badge, Share} from "../types.js" */

/** From these fractions on, space is shown as filling and as nearly full. */
export const filling = 0.8;
export const full = 0.9;

/** @param {Badge} state */
export function badge({ text, tone }) {
  return h("span.badge", { class: tone }, spaced(text));
}

/**
 * Draws a bar that repeats a figure beside it, and so is hidden from screen readers.
 * @param {Share} share
 * @param {boolean} warns Whether a long bar is bad news.
 */
export function meter(share, warns = true) {
  const part = Math.min(fraction(share), 1);
  return h("span.meter", { class: warns && part >= filling && (part >= full ? "bad" : "warn"), "aria-hidden": "true" },
    part > 0 && h("span", { style: `width: ${(part * 100).toFixed(1)}%` }));
}

/**
 * Draws a bar with its title and its figures.
 * @param {Content} title
 * @param {Share} share
 * @param {boolean} warns
 */
export function gauge(title, share, warns = true) {
  return h("div.gauge", {}, h("span.title", {}, title), h("span.figures", {}, h("span.muted", {}, amount(share)), " ", h("b", {}, percent(share))), meter(share, warns));
}

/**
 * @param {string} title
 * @param {Content} aside What stands at the other end of the title's line.
 * @param {Content[]} content
 */
export function card(title, aside, ...content) {
  return h("section.card", { "data-key": title }, h("header", {}, h("h2", {}, title), aside), ...content);
}

/**
 * @param {string} title
 * @param {Content} beside
 * @param {Content} below
 */
export function heading(title, beside, below) {
  return h("div.heading", {}, h("h1", {}, title), beside, h("p.muted", {}, below));
}

/**
 * @param {string} title
 * @param {Content} [hint]
 */
export function empty(title, hint) {
  return h("div.empty", {}, h("p", {}, title), hint && h("p.muted", {}, hint));
}

/**
 * Draws a message of the control plane's, in which a command is between backquotes.
 * @param {string} text
 */
export function message(text) {
  return text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h("code", {}, part) : part));
}

/** @param {string} name */
export function nodeLink(name) {
  return h("a", { href: link("node", { name }) }, name);
}

/** @param {string[]} labels */
export function chips(labels) {
  return h("span.chips", {}, labels.map((label) => h("span", {}, label)));
}

/** @param {string} placeholder */
export function search(placeholder) {
  return h("label.search", {},
    h("input", { type: "search", name: "q", value: param("q"), placeholder, "aria-label": placeholder, autocomplete: "off", spellcheck: "false" }),
    h("kbd", { "aria-hidden": "true" }, "/"));
}

/**
 * Draws a choice between some values of one of the address's parameters.
 * @param {string} label
 * @param {string} name
 * @param {[value: string, title: Content][]} options
 */
export function choice(label, name, options) {
  return h("div.choice", { role: "group", "aria-label": label }, options.map(([value, title]) =>
    h("a", { href: linkWith({ [name]: value, page: "" }), "aria-current": value === param(name) && "true" }, title)));
}
