// What a write does: its arguments, each with the value that it would replace.

import { box, breakable, h, visible } from "./dom.js";

/** As JSON, so that "5" is not taken for 5, and no text can pass for two values. */
const valueView = (value, tag = "span") => h(tag, { className: "value" }, visible(JSON.stringify(value ?? null)));

/** `changes` are an approval's. `inputs`, a Map by name, take the place of the new values. */
export function proposal(given, changes, inputs) {
  const line = (name, change, now) =>
    h("li", {}, h("span", { className: "faint" }, breakable(visible(name))), change && [valueView(change.old, "del"), h("span", { role: "img", ariaLabel: "becomes" }, "→")], now);
  const own = Object.entries(given).map(([name, value]) => {
    const change = changes?.find((each) => each.field === name);
    return line(name, change, inputs?.get(name) ?? valueView(value, change && "ins"));
  });
  const inner = inputs ? [] : (changes ?? []).filter((each) => !Object.hasOwn(given, each.field));
  const lines = [...own, ...inner.map((each) => line(each.field, each, valueView(each.new, "ins")))];
  return lines.length ? h("ul", { className: "proposal" }, lines) : box("faint", "No arguments");
}
