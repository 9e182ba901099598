// The servers that run tools as their user, and whether this one has signed in to each.

import { action } from "./actions.js";
import { chosenUser } from "./address.js";
import { api } from "./api.js";
import { bad, badge, box, breakable, empty, faint, h } from "./dom.js";
import { live } from "./live.js";
import { callbacks, signIn } from "./sign-in.js";
import { appliedUser, asUser } from "./user.js";

export default function signIns() {
  const as = chosenUser(), finishing = action("finish"), callback_url = callbacks.pop();
  if (callback_url) queueMicrotask(finishing.of(() => finishing.send("POST", "sign-ins/finish", { as, body: { callback_url } })));
  const draw = ({ connections }) => (connections.length ? connections.map(connection) : empty("None of this user's servers needs a sign-in."));
  return asUser((me) => [
    h("h2", {}, "Sign-ins of ", breakable(me.email)),
    finishing.view(),
    !finishing.isBusy && live("connections", () => api("GET", "connections", { as }), draw, 10),
  ]);
}

function connection({ server, status, user_auth }) {
  const change = action(`connection ${server}`);
  const signOut = async () => change.send("DELETE", `connections/${encodeURIComponent(server)}`, { as: appliedUser(), query: { report: true } });
  return h("section", { key: server, className: "card" },
    box("title", h("h3", {}, server), badge(status),
      status === "connected" && change.button("Sign out", signOut),
      status !== "connected" && user_auth === "oauth" && change.button("Sign in", () => signIn(change, server), "primary")),
    user_auth === "obo" && faint("It goes by the user's own token for the gateway, which connects it again after a sign-out."),
    change.view(({ warning }) => warning && bad(warning)));
}
