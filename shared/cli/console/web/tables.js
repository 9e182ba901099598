// The tables of calls and of servers, which the first page shows too.

import { link } from "./address.js";
import { bad, badge, box, breakable, code, count, faint, p, strong, table, time } from "./dom.js";
import { outcomeBadge } from "./endings.js";
import { toItsScript } from "./scripts.js";

const callRow = (call) => [[link(code(call.tool), "call", { id: call.id }), toItsScript(call)], outcomeBadge(call), breakable(call.user), time(call.created_at)];

export const callsTable = (calls) => table(["Tool", "Outcome", "User", "Made"], calls.map(callRow), calls.map((call) => call.id));

const field = (entry, name) => String(Object.entries(entry).find(([key]) => key.toLowerCase() === name)?.[1] ?? "");

export const serversTable = (servers) =>
  table(["Server", "Health", "Tools", "Roles"], servers.map(({ id, entry, status, error, warnings, fix, unavailable_since, tool_count, held_count }) => [
    [strong(field(entry, "name") || id), faint(breakable(field(entry, "url")))],
    [
      badge(status !== "ok" ? status : error ? "invalid" : held_count ? "changed" : warnings.length ? "warning" : "ok"),
      unavailable_since && faint("Since ", time(unavailable_since)),
      [error, ...warnings].map((text) => text && p(text)),
      fix && p(strong("Fix: "), fix),
    ],
    [box("whole", status === "per_user" ? "By user" : count(tool_count, "tool")), held_count && link(badge("held", `${held_count} held for review`), "changes")],
    field(entry, "roles").replaceAll(/,\s*/g, ", ") || "None",
  ]));

export const alarm = (what, error, meanwhile) => error && box("card alarm", bad(strong(`The ${what} cannot be read. `), error), faint(meanwhile));
export const sourceError = (error) => alarm("registry", error, "Until it is mended, the gateway goes on with the last good reading.");
