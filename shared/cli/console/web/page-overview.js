// What needs a person.

import { link } from "./address.js";
import { api } from "./api.js";
import { chart } from "./chart.js";
import { box, count, faint, h, p, table, time } from "./dom.js";
import { live } from "./live.js";
import { alarm, callsTable, serversTable, sourceError } from "./tables.js";

const section = (title, ...content) => h("section", { className: "stack" }, h("h3", {}, title), content);

export default () => live("overview", () => api("GET", "admin/overview"), draw, 3);

function draw({ source_error, store_error, servers, changed, in_doubt, quotas, history, awaiting_approval, awaiting_input }) {
  const { down, broken } = Object.groupBy(servers, (each) => (each.status === "unavailable" ? "down" : "broken"));
  const needs = [
    alarm("store", store_error, "Calls in doubt cannot be listed, and no write is accepted."),
    sourceError(source_error),
    in_doubt.count && section(`${count(in_doubt.count, "call")} in doubt`,
      faint("Each may have changed something. Check the target system, and then resolve it."),
      callsTable(in_doubt.calls),
      in_doubt.count > in_doubt.calls.length && p(link("All calls in doubt", "calls", { outcome: "in_doubt" }))),
    down && section(`${count(down.length, "server")} unavailable`, serversTable(down)),
    broken && section("Entries to mend", serversTable(broken)),
    changed.length && section("Changed tools",
      box("card", changed.map((each) => p(link(`${each.server}: ${count(each.count, "tool")}`, "changes"), " cannot be used until reviewed.")))),
    quotas.length && section("Quotas that are nearly spent",
      table(["Server", "Of", "Used", "Renewed"], quotas.map((each) => [each.server, each.scope, `${each.used} of ${each.limit}`, time(each.renews_at)]))),
  ];
  const waiting = (number, outcome, what) => link(`${number} for ${what}`, "calls", { outcome });
  return [
    h("h2", {}, "What needs a person"),
    needs.some(Boolean) ? needs : box("card good", "Nothing does. No call is in doubt, and no server is unavailable."),
    !store_error && section("Durable calls in the last 24 hours", box("card", chart(history)),
      faint("Waiting now: ", waiting(awaiting_approval, "awaiting_approval", "an approval"), ", and ", waiting(awaiting_input, "awaiting_input", "their user"), ".")),
  ];
}
