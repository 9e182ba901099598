// Undoing a call, a script or a turn: first what can be undone, and then what was.

import { action } from "./actions.js";
import { link } from "./address.js";
import { api } from "./api.js";
import { follow } from "./batch-follow.js";
import { bad, badge, box, card, code, count, faint, p, strong, table, visible } from "./dom.js";
import { ending, hasEnded, outcomeOf, readerOf } from "./endings.js";
import { watch } from "./live.js";
import { proposal } from "./proposal.js";
import { appliedUser, isMe } from "./user.js";

const WAIT_SECONDS = 10;
const SAID = { restored: "restored", changed: "left alone, because someone has changed the record since", running: "under way", waiting: "waiting for a person", failed: "not undone" };

/** Only a call's own user can undo it. */
export function undoCard({ id, user }) {
  const own = isMe(user) && watch(`own ${id}`, readerOf(id, true), null).value;
  return own?.can_undo != null && card(undoControl({ Undo: `calls/${id}`, ...(own.turn && { "Undo its whole turn": `turns/${own.turn}` }) }));
}

/** `paths` has a button's label for each thing that can be undone, such as `{ Undo: "turns/…" }`. */
export function undoControl(paths) {
  const undoing = action(`undo ${paths.Undo}`);
  const look = (path) => async () => ({ path, whole: await api("GET", path, { as: appliedUser() }) });
  return box("stack",
    box("row", Object.entries(paths).map(([label, path]) => undoing.button(`${label}…`, look(path))), faint("You see what can be undone first.")),
    undoing.view((result) => (result.whole ? preview(undoing, result) : report(undoing, result.writes))));
}

/** Reads have no `can_undo`. */
const writesOf = (call) => (call.calls ? call.calls.flatMap(writesOf) : call.can_undo == null ? [] : [call]);

const writesTable = (writes, heading, more) =>
  table(["Call", "Values", heading], writes.map((write) => [link(code(write.tool), "call", { id: write.id }), write.arguments ? proposal(write.arguments) : faint("Not shown here"), more(write)]));

function preview(undoing, { path, whole, hasChanged }) {
  if (!hasEnded(whole)) return p("It had not ended when you asked. Wait for it, or cancel it.");
  const writes = writesOf(whole), possible = writes.filter((write) => write.can_undo);
  if (!writes.length) return p("It made no writes.");
  return [
    hasChanged && bad("More can be undone than you were shown, so this has stopped. Read it again."),
    p(strong(`${possible.length} of ${count(writes.length, "write")} can be undone.`)),
    writesTable([...writes.filter((write) => !write.can_undo), ...possible], "Undo", (write) => (write.can_undo ? badge("ok", "can be undone") : [badge("cannot"), faint(whyNot(write))])),
    possible.length > 0 && box("row",
      undoing.button(`Undo ${count(possible.length, "write")}`, () => undo(undoing, path, possible), "danger"),
      faint("This also gives your own approval, where an undo needs it.")),
  ];
}

function whyNot({ undone_by, error, result, resolution, late_result }) {
  if (undone_by) return ["It has ", link("an undo", "call", { id: undone_by }), " already."];
  if (error && !late_result && !resolution?.ran) return error.may_have_run && !resolution ? "It is not known whether it ran." : "It did not run.";
  return result?.isError ? "The tool reported an error." : "It has no undo that this user can make, a value that the undo needs was lost, or an earlier undo was refused.";
}

/**
 * Start the undos, and return the writes, each with its `undo` or its `refusal`.
 *
 * The gateway undoes all that it can, so before each request that is compared with the writes that were `shown`.
 * Of the undos that are held for this user, only theirs are approved.
 */
async function undo(undoing, path, shown) {
  const as = appliedUser(), seen = new Set(shown.map((write) => write.id));
  const { whole, calls, not_undone } = await undoing.insist(async () => {
    const whole = await api("GET", path, { as }), hasMore = writesOf(whole).some((write) => write.can_undo && !seen.has(write.id));
    return { whole, ...(!hasMore && (await api("POST", `${path}/undo`, { as, query: { wait_seconds: WAIT_SECONDS } }))) };
  });
  if (!calls) return { path, whole, hasChanged: true };
  const writes = writesOf(whole).filter((write) => seen.has(write.id) || (!write.undone_by && calls.some((call) => call.undoes === write.id)));
  const undos = new Map(calls.map((call) => [call.id, call]));
  const decisions = calls.filter((call) => seen.has(call.undoes) && call.approval?.approver === "user")
    .map((call) => ({ call: call.id, approved: true, approver: "user", arguments: call.approval.arguments }));
  const allRefused = (error) => ({ calls: [], refused: decisions.map(({ call }) => ({ call, detail: `${error.message} Approve it on the page Waiting.` })) });
  const decided = decisions.length ? await undoing.send("POST", "approvals", { as, body: { decisions } }).catch(allRefused) : { calls: [], refused: [] };
  for (const call of decided.calls) undos.set(call.id, call);
  const refusals = new Map([...not_undone.map((each) => [each.call, each.detail]), ...decided.refused.map((each) => [undos.get(each.call).undoes, each.detail])]);
  const undoOf = new Map([...undos.values()].map((latest) => [latest.undoes, { id: latest.id, latest }]));
  return { writes: writes.map((write) => ({ ...write, undo: undoOf.get(write.id), refusal: refusals.get(write.id) })) };
}

function stateOf(write) {
  const undo = write.undo?.latest;
  if (undo && !hasEnded(undo)) return undo.status === "running" ? "running" : "waiting";
  if (undo?.error?.code === "changed_since") return "changed";
  return undo && outcomeOf(undo) === "completed" ? "restored" : "failed";
}

/** What was not restored comes first. */
function report(undoing, writes) {
  const error = follow(`follow ${undoing.id}`, writes.flatMap((write) => write.undo ?? []), true);
  const byState = Map.groupBy(writes, stateOf), states = Object.keys(SAID).filter((state) => byState.has(state));
  const result = (write) => {
    const undo = write.undo?.latest, state = stateOf(write);
    if (state === "restored") return [badge("ok", "restored"), undo.arguments && proposal(undo.arguments)];
    return [undo && ending(undo, state === "changed" ? "changed" : undefined), write.refusal && bad(visible(write.refusal))];
  };
  return [
    p(strong(states.map((state) => `${byState.get(state).length} ${SAID[state]}.`).join(" "))),
    error && bad(error.message),
    writesTable(states.toReversed().flatMap((state) => byState.get(state)), "Undo", result),
  ];
}
