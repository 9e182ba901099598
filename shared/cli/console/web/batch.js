// The held calls of one turn or script, as a table that is decided in one step.

import { action } from "./actions.js";
import { link } from "./address.js";
import { follow } from "./batch-follow.js";
import { HEADINGS, lastShown, questionOf, Row } from "./batch-row.js";
import { bad, box, breakable, card, count, faint, h, p, strong, table, time } from "./dom.js";
import { bound } from "./drafts.js";
import { hasEnded } from "./endings.js";
import { tally } from "./scripts.js";
import { undoControl } from "./undo.js";
import { appliedUser, decisionDraft, isMe } from "./user.js";
import { keep } from "./view.js";

/** The same for the calls that are decided together, and nothing for one that stands alone. */
export const batchOf = (call) => call.approval && (call.script ?? call.turn ?? (call.undoes && `undo ${call.approval.requested_by}`));

/** The row of every call that the batch has had. One that arrives or changes while others are being read is not ticked. */
function rowsOf(key, held) {
  const rows = keep(`rows ${key}`), isLate = held.some((call) => lastShown(call) === questionOf(call) && !rows.get(call.id)?.decision);
  for (const row of rows.values()) row.isHeld = false;
  for (const call of held) {
    const earlier = rows.get(call.id);
    if (earlier?.question === questionOf(call)) Object.assign(earlier, { approval: call.approval, isHeld: true });
    else rows.set(call.id, new Row(call, earlier?.place ?? rows.size + 1, isLate));
  }
  return [...rows.values()];
}

export function batch(calls, isGone, key) {
  const [{ script, turn, approval }] = calls, isOwn = isMe(approval.requested_by);
  const rows = rowsOf(key, isGone ? [] : calls), open = rows.filter((row) => row.isOpen), closed = rows.filter((row) => !row.isOpen);
  const chosen = open.filter((row) => row.tick !== null), ticked = chosen.filter((row) => row.tick).length, dropped = chosen.length - ticked;
  const deciding = action(key), why = bound(decisionDraft(key), "reason"), refusal = follow(`follow ${key}`, closed, isOwn);

  async function decide() {
    if (!chosen.length) throw new Error("Tick the calls to approve, and untick those to drop.");
    const sent = new Map(chosen.map((row) => [row.id, { row, decision: row.decide(why.value || null) }]));
    const body = { decisions: [...sent.values()].map((each) => each.decision) };
    const { calls: taken, refused } = await deciding.send("POST", "approvals", { as: appliedUser(), body });
    for (const latest of taken) Object.assign(sent.get(latest.id).row, { decision: sent.get(latest.id).decision, latest });
    for (const { call, detail } of refused) sent.get(call).row.refusal = detail;
    if (!refused.length) decisionDraft(key).clear(); // The reason is not that of the script's next calls.
    return { taken: taken.map(({ id }) => sent.get(id).row), places: refused.map(({ call }) => sent.get(call).row.place) };
  }

  const decided = ({ taken, places }) => [
    p(`Approved ${taken.filter((row) => row.decision.approved).length}, dropped ${taken.filter((row) => row.outcome === "dropped").length}.`),
    places.length && bad(`The decision on ${count(places.length, "call")} was refused. See ${places.length > 1 ? "rows" : "row"} ${places.join(", ")}.`),
  ];
  const all = h("input", {
    type: "checkbox", checked: ticked === open.length, indeterminate: ticked > 0 && ticked < open.length,
    oninput: ({ target }) => open.forEach((row) => (row.tick = target.checked)),
  });
  const [title, path] = script ? ["A script's calls", `calls/${script}`] : turn ? ["A turn's calls", `turns/${turn}`] : ["Calls that undo others"];
  return card(
    box("title", h("h3", {}, title), script && link("Open the script", "call", { id: script })),
    faint("Asked by ", breakable(approval.requested_by), ".", open.length && [" The first expires ", time(open.map((row) => row.approval.expires_at).sort()[0]), "."]),
    h("div", { className: "stack batch", inert: deciding.isBusy },
      open.length && h("label", { className: "tick" }, all, "All"),
      table(HEADINGS, rows.map((row) => row.cells(isOwn))),
      open.length && box("row",
        h("label", { className: "wide" }, "Reason for those dropped (optional)", h("input", { maxLength: 1000, ...why })),
        deciding.button(!dropped ? `Approve ${ticked}` : ticked ? `Approve ${ticked}, drop ${dropped}` : `Drop ${dropped}`, decide, "primary"))),
    deciding.view(decided),
    refusal && bad(refusal.message),
    closed.length && p(strong(`${tally(closed.map((row) => row.outcome).sort())}.`)),
    isOwn && path && !open.length && closed.every((row) => row.latest && hasEnded(row.latest)) && undoControl({ Undo: path }));
}
