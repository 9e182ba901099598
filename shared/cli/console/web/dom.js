// The parts of which pages are made.

import { h } from "./view.js";

export { h };

const TONES = {
  good: ["ok", "completed", "connected", "ran", "runs"],
  wait: ["running", "checking", "awaiting_approval", "awaiting_input", "needs_approval", "needs_sign_in", "held", "new", "changed", "warning", "write", "unknown"],
  bad: ["unavailable", "invalid", "failed", "tool_error", "in_doubt", "denied"],
};

export const box = (className, ...children) => h("div", { className }, children);
export const p = (...text) => h("p", {}, text);
export const strong = (text) => h("strong", {}, text);
export const faint = (...text) => h("p", { className: "faint" }, text);
export const bad = (...text) => h("p", { className: "bad", role: "alert" }, text);
export const empty = (text) => h("p", { className: "card faint" }, text);
export const card = (...children) => h("section", { className: "card" }, children);
export const submit = (label) => h("button", { className: "primary" }, label);
export const words = (word) => word.replaceAll("_", " ");
export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const badge = (word, text = words(word)) => h("span", { className: `badge ${Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? ""}` }, text);

/** A long name may break between its parts, and nowhere else. */
export const breakable = (text) => text.split(text.length > 32 ? /(?<=[_.\/](?![_\/]))|(?=@)/ : /(?<=__)|(?=@)/).map((part) => [part, h("wbr", {})]);
export const code = (text) => h("code", {}, breakable(text));

/** Local time, as 2026-01-31 09:00:00. */
export const localTime = (moment) => new Date(moment).toLocaleString("sv");
export const time = (iso) => h("time", { dateTime: iso, title: iso }, localTime(iso));

/** An approver must see the exact text: no character that is invisible, or that reorders others. */
export const visible = (text) => text.replace(/\p{Cf}/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);
export const pre = (text) => h("pre", {}, visible(String(text)));
export const json = (value) => pre(JSON.stringify(value, null, 2));
export const folded = (title, content) => h("details", {}, h("summary", {}, title), content);

/** What a server sends can be of any shape. One thing that cannot be drawn must not take the page with it. */
export function orAsJson(draw, value) {
  try {
    return draw(value);
  } catch (error) {
    console.warn(error);
    return card(bad("This cannot be shown in its usual form."), json(value));
  }
}

/** Any other scheme could run code. */
export const isWebLink = (url) => /^https?:\/\//i.test(url);

/** In a narrow window each row is a card, and each cell carries its heading. `keys` names the rows of a list that changes. */
export function table(headings, rows, keys = []) {
  const row = (cells, index) => h("tr", { key: keys[index] }, cells.map((cell, column) => h("td", {}, box("heading", headings[column]), box("cell", cell))));
  return box("card list", h("table", {}, h("thead", {}, h("tr", {}, headings.map((text) => h("th", {}, text)))), h("tbody", {}, rows.map(row))));
}

export const facts = (pairs) => h("dl", {}, Object.entries(pairs).map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]));
