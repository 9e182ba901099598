// What waits for one person: approvals, and their own calls' questions.

import { action } from "./actions.js";
import { chosenUser, link } from "./address.js";
import { api } from "./api.js";
import { batch, batchOf } from "./batch.js";
import { questionOf } from "./batch-row.js";
import { box, breakable, card, empty, faint, h, json, p, strong, time, visible } from "./dom.js";
import { bound } from "./drafts.js";
import { ending, lostTheRace, pauseAfter, readerOf } from "./endings.js";
import { live, steadyCards } from "./live.js";
import { proposal } from "./proposal.js";
import { questionForm, roundOf } from "./questions.js";
import { toItsScript } from "./scripts.js";
import { appliedUser, asUser, decisionDraft, isMe } from "./user.js";

export default () => asUser((me) => [h("h2", {}, "Waiting for ", breakable(me.email)), live("waiting", read, draw, 5)]);

async function read(last) {
  const [held, open] = await Promise.all([api("GET", "approvals", { as: chosenUser(), last: last?.held }), openCalls()]);
  return { held, asking: open.filter((call) => call.questions) };
}

async function openCalls(cursor) {
  const { calls, next } = await api("GET", "calls", { as: chosenUser(), query: { open: true, limit: 200, cursor } });
  return next ? [...calls, ...(await openCalls(next))] : calls;
}

function draw({ held, asking }) {
  const steps = Map.groupBy([...held.calls, ...asking], (call) => batchOf(call) || (call.approval ? questionOf(call) : roundOf(call)));
  return steadyCards(steps, (calls, isGone, key) => (batchOf(calls[0]) ? batch(calls, isGone, key) : single(calls[0], isGone, key)), empty("Nothing is waiting."));
}

function single(call, isGone, key) {
  const isOwn = !call.approval || isMe(call.approval.requested_by);
  const since = isGone && box("title", live(`since ${key}`, readerOf(call.id, isOwn), ending, pauseAfter));
  return card(
    box("title", h("h3", {}, link(breakable(call.tool), "call", { id: call.id })), toItsScript(call)),
    call.approval ? approvalForm(call, since, key) : questionForm(call, since));
}

function approvalForm({ id, approval }, since, key) {
  const { requested_by, expires_at, approver, reason, preview, changes } = approval;
  const deciding = action(key), why = bound(decisionDraft(id), `reason as ${approver}`);
  const decide = (approved) => async () => {
    const body = { approved, approver, reason: why.value || null, arguments: approved ? approval.arguments : null };
    const call = await deciding.send("POST", `calls/${id}/approval`, { as: appliedUser(), body });
    return approved ? "Approved." : lostTheRace(call) || "Denied.";
  };
  const part = (title, value) => box("stack", h("h4", {}, title), value);
  return [
    faint("Asked by ", breakable(requested_by), ". Expires ", time(expires_at), "."),
    reason && p(strong("Why it is held: "), visible(reason)),
    changes?.length && part("What would change", proposal({}, changes)),
    box("pair", part("Arguments", json(approval.arguments)), preview !== undefined && part("The record, as it was when the call was held", json(preview))),
    h("div", { className: "row", inert: Boolean(since || deciding.isBusy || deciding.result) },
      h("label", { className: "wide" }, "Reason (optional)", h("input", why)),
      deciding.button("Approve", decide(true), "primary"),
      deciding.button("Deny", decide(false))),
    deciding.view((told) => box("title", told, since), since && box("title", "This no longer waits for you.", since)),
  ];
}
