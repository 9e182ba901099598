// Following a call that was made on this page.

import { action } from "./actions.js";
import { chosenUser, link } from "./address.js";
import { badge, box, code, faint, h, p, pre, strong } from "./dom.js";
import { hasEnded, outcomeOf, pauseAfter, readerOf, whetherItRan } from "./endings.js";
import { live } from "./live.js";
import { questionForm } from "./questions.js";
import { resultView } from "./result.js";
import { RUN_SCRIPT, scriptCalls } from "./scripts.js";
import { undoControl } from "./undo.js";

export const followed = (id, tool) =>
  live(`call ${id}`, readerOf(id, true), (call) => (call.tool === tool ? callView(call) : faint("The address names a call of another tool.")), pauseAfter);

export function cancelControl({ id, tool }, as) {
  const cancelling = action(`cancel ${id}`);
  const button = cancelling.button(`Cancel the ${tool === RUN_SCRIPT ? "script" : "call"}`, () => cancelling.send("DELETE", `calls/${id}`, { as }), "danger");
  return [box("row", button, faint("What has been sent may still run, and is not undone.")), cancelling.view()];
}

export const progressView = (latest) => latest && [
  h("progress", { ariaLabel: "Progress", ...(latest.total && { max: JSON.stringify(latest.total), value: JSON.stringify(latest.progress) }) }),
  faint(latest.message),
];

function heldView({ approver, manager, reason }) {
  const who = manager ? link(manager, "approvals", { as: manager, roles: "", manager: "", toolset: "" })
    : approver === "user" ? link("its user", "approvals") : `someone else who has the role ${approver}`;
  return p("It is held for approval by ", who, ". ", reason);
}

export function callView(call) {
  const { id, error, result, approval, calls } = call;
  return [
    box("title", badge(outcomeOf(call)), faint(call.durable ? link("Open this call", "call", { id }) : "Inline", hasEnded(call) && `, ${call.duration_ms} ms`)),
    progressView(call.progress),
    approval && heldView(approval),
    call.questions && questionForm(call),
    calls && call.status.startsWith("awaiting_") && p("Its calls wait for a person. See ", link("Waiting", "approvals"), "."),
    error && (calls ? pre(`${error.code}: ${error.message}`) : [p(code(error.code), `: ${error.message}`), p(strong(whetherItRan(call)))]),
    error?.code === "sign_in_required" && p("See ", link("Sign-ins", "sign-ins"), "."),
    result && resultView(result),
    hasEnded(call) ? call.can_undo && undoControl({ Undo: `calls/${id}` }) : cancelControl(call, chosenUser()),
    scriptCalls(calls?.map((each) => ({ ...each, outcome: outcomeOf(each) })), "Note", (each) => (each.approval ? heldView(each.approval) : each.error && whetherItRan(each))),
  ];
}
