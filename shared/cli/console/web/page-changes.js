// Reviewing the new and changed tools of pinned servers.

import { action } from "./actions.js";
import { api } from "./api.js";
import { differences, runs } from "./diff.js";
import { badge, box, card, code, empty, faint, folded, h, json, visible } from "./dom.js";
import { live, steadyCards } from "./live.js";
import { keep } from "./view.js";

export default () => [
  h("h2", {}, "Changed tools"),
  faint("A pinned server's tool cannot be used while it differs from the form that was accepted."),
  live("pins", () => api("GET", "admin/pins"), ({ tools }) => steadyCards(new Map(tools.map((each) => [JSON.stringify(each), each])), change, empty("No tool is held.")), 5),
];

function change({ server, tool, digest, accepted, offered }, isGone, key) {
  const accepting = action(key);
  const accept = () => accepting.send("POST", `admin/pins/${encodeURIComponent(server)}`, { body: { tool, digest } });
  const marked = () => [differences(accepted, offered).map(difference), folded("The whole of it, as it is offered now", json(offered))];
  return card(
    box("title", h("h3", {}, `${server}: ${visible(tool)}`), badge(accepted ? "changed" : "new")),
    accepted ? keep(`marked ${key}`, marked) : json(offered),
    h("div", { inert: isGone }, accepting.button("Accept", accept, "primary")),
    accepting.view(null, isGone && "This form is no longer held."));
}

function difference([path, before, after]) {
  const written = (value) => JSON.stringify(value, null, 2) ?? "";
  const found = typeof before === "string" && typeof after === "string" ? runs(before, after) : [["", written(before), written(after)]];
  const side = (title, value, tag, column) => box("stack close", faint(title),
    value === undefined ? faint("Not there.") : h("pre", {}, found.map((run) => [visible(run[0]), run[column] && h(tag, {}, visible(run[column]))])));
  return box("stack close", h("h4", {}, code(visible(path.join(".")))), box("pair", side("Accepted", before, "del", 1), side("Offered now", after, "ins", 2)));
}
