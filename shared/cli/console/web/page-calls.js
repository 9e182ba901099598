// Finding durable calls.

import { link, reopen } from "./address.js";
import { api } from "./api.js";
import { box, empty, faint, h, words } from "./dom.js";
import { bound } from "./drafts.js";
import { live } from "./live.js";
import { callsTable } from "./tables.js";
import { keep } from "./view.js";

const OUTCOMES = ["in_doubt", "running", "checking", "awaiting_approval", "awaiting_input", "completed", "tool_error", "failed", "cancelled", "ran", "did_not_run"];
const TEXTS = { user: "Made by", tool: "Tool", code: "Error code", q: "Call or request id", since: "Since" };

export default function calls(params) {
  const draft = keep("filters");
  const filters = Object.fromEntries([...Object.keys(TEXTS), "outcome"].map((name) => [name, params[name]?.trim() || undefined]));
  const { value: outcome, oninput } = bound(draft, "outcome", filters.outcome);
  const read = async (cursor) => {
    const page = await api("GET", "admin/calls", { query: { ...filters, cursor, partial: true, quotes: false } });
    const isStillWanted = keep("filters") === draft;
    return page.next && !page.calls.length && isStillWanted ? { ...(await read(page.next)), isFar: true } : page;
  };
  const draw = ({ calls, next }) => [
    calls.length ? callsTable(calls) : empty(Object.values(filters).some(Boolean) ? "No durable call matches." : "There is no durable call."),
    box("row", params.cursor && link("Newest", "calls", filters), next && link("Older", "calls", { ...filters, cursor: next })),
  ];
  return [
    h("h2", {}, "Durable calls"),
    faint("Writes, and reads that were slow, held or retried. Any part of a user's or a tool's name will do."),
    h("form", { className: "row filters", role: "search", spellcheck: false, onsubmit: reopen() },
      Object.entries(TEXTS).map(([name, label]) => h("label", {}, label, h("input", { name, ...bound(draft, name, filters[name]) }))),
      h("label", {}, "Outcome", h("select", { name: "outcome", oninput },
        ["", ...OUTCOMES].map((value) => h("option", { value, selected: value === outcome }, words(value) || "any")))),
      h("button", {}, "Find")),
    live("calls", () => read(params.cursor), draw, (page) => (page.isFar ? 60 : 5)),
  ];
}
