// Every entry of the registry, and how its server is.

import { action } from "./actions.js";
import { api } from "./api.js";
import { box, empty, faint, h, localTime } from "./dom.js";
import { live } from "./live.js";
import { serversTable, sourceError } from "./tables.js";

export default function servers() {
  const refresh = action("refresh");
  return box("stack",
    box("title", h("h2", {}, "Servers"), refresh.button("Refresh now", () => refresh.send("POST", "admin/refresh").then(Date.now))),
    refresh.view((at) => faint(`Refreshed at ${localTime(at)}.`)),
    live("servers", () => api("GET", "admin/servers", { query: { lenient: true } }), draw, 3));
}

const draw = ({ source, environment, servers, source_error }) => [
  sourceError(source_error),
  servers.length ? serversTable(servers) : empty("The registry is empty. Add an entry with a Name, a Url and its roles."),
  faint(`From ${source}, for the environment ${environment}.`),
];
