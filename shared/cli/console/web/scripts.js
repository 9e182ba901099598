// What is shown of a script that is not shown of other calls.

import { link } from "./address.js";
import { box, code, faint, h, json, table, visible, words } from "./dom.js";
import { outcomeBadge } from "./endings.js";

export const RUN_SCRIPT = "gateway__run_script";

export const toItsScript = (call) => call.script && faint("Made by ", link("a script", "call", { id: call.script }));
export const tally = (outcomes) => [...Map.groupBy(outcomes, words)].map(([outcome, alike]) => `${alike.length} ${outcome}`).join(", ");

/** A script's lines are numbered, since its errors name one. */
export function argumentsView(tool, given) {
  if (tool !== RUN_SCRIPT || typeof given.code !== "string") return json(given);
  return h("pre", { className: "numbered" }, visible(given.code.trimEnd()).split(/\r\n?|\n/).map((line) => h("span", {}, `${line}\n`)));
}

/** A script's durable calls, in the order in which it made them. `more` gives each one's last cell, under `heading`. */
export function scriptCalls(calls, heading, more) {
  const row = (call, place) => [[`${place + 1}. `, link(code(call.tool), "call", { id: call.id })], outcomeBadge(call), more(call)];
  return calls?.length && box("stack",
    h("h3", {}, "Its calls"),
    faint(`${tally(calls.map((call) => call.outcome))}. Quick reads are not kept, so they are not listed.`),
    table(["Call", "Outcome", heading], calls.map(row)));
}
