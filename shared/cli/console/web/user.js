// The user whom a page looks as.

import { address, chosenUser, reopen, USER_PARAMS } from "./address.js";
import { api } from "./api.js";
import { bad, faint, h } from "./dom.js";
import { bound, draftOf } from "./drafts.js";
import { shown, watch } from "./live.js";
import { keep } from "./view.js";

const LABELS = { email: "User", roles: "Roles", region: "Region", workspace: "Workspace", manager: "Manager", toolset: "Toolset" };

/** Whom the gateway takes the chosen user to be. */
const watchMe = () => watch("me", () => api("GET", "me", { as: chosenUser() }), 15);
const lookedAs = () => (chosenUser().email ? chosenUser() : watchMe().value);
const applied = (part) => [lookedAs()?.[part]].flat().join(", ");

export const isMe = (email) => watchMe().value?.email.toLowerCase() === email.toLowerCase();
export const decisionDraft = (name) => draftOf(`${watchMe().value.email} decides ${name}`);
export const isUserEdited = () => [...keep("user")].some(([part, text]) => text !== applied(part));

/** The chosen user, for an action. It is refused while the form names another. */
export function appliedUser() {
  if (isUserEdited()) throw new Error('The user above has been changed. Press "Look as this user" first.');
  return chosenUser();
}

/** The form, and under it `draw(me, user)`. They differ on a deployed gateway, which goes by the operator's token. */
export function asUser(draw) {
  const reading = watchMe(), user = lookedAs();
  const field = ([part, label]) => h("label", {}, label, h("input", { name: USER_PARAMS[part], required: part === "email", ...bound(keep("user"), part, applied(part)) }));
  const page = (me) => [
    !isMe(user.email) && faint(`You are signed in as ${me.email}. Calls, approvals, answers and sign-ins are your own, whoever is chosen.`),
    draw(me, user),
  ];
  return [
    h("form", { className: "row user", ariaLabel: "The user to look as", spellcheck: false, onsubmit: reopen({ tool: address().params.tool }) },
      Object.entries(LABELS).map(field), h("button", {}, "Look as this user")),
    !user && reading.error?.status === 400 ? bad("Choose a user above.") : shown(reading, page),
  ];
}
