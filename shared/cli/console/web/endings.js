// How a call has ended, and reading it until it has.

import { chosenUser } from "./address.js";
import { api, whenChanged } from "./api.js";
import { badge, faint, h, visible, words } from "./dom.js";
import { isMe } from "./user.js";

export const hasEnded = (call) => ["completed", "failed", "cancelled"].includes(call.status);
export const outcomeOf = (call) => (call.result?.isError ? "tool_error" : call.status);

/** A script that waits has the outcome `running`, since its calls are counted for what they wait for. */
export const outcomeBadge = ({ outcome, status, error }) => [
  badge(outcome, outcome === "running" && status !== "running" ? "waiting for its calls" : words(outcome)),
  error && error.code !== outcome && [" ", h("code", { className: "faint whole" }, error.code)],
];

/** In seconds. A call that may have run can still be found to have run or not. */
export function pauseAfter(call) {
  if (!hasEnded(call)) return call.status === "running" ? 0.5 : 3;
  return call.error?.may_have_run && !call.resolution && !call.late_result ? 10 : null;
}

export function readerOf(id, isOwn) {
  const read = () => api("GET", `calls/${encodeURIComponent(id)}`, { as: chosenUser() });
  return isOwn ? read : whenChanged(id, read);
}

/** A denial's message begins with the address of whoever gave it. */
export const lostTheRace = ({ error }) => error?.code === "denied" && !isMe(error.message.split(" ")[0]) && "Someone else decided first, so your reason is not kept.";

export function whetherItRan({ error, resolution, late_result }) {
  if (late_result || resolution) return `It has since been found that it ${late_result || resolution.ran ? "ran" : "did not run"}.`;
  return `The tool ${error.may_have_run ? "may have run" : "did not run"}.`;
}

export const ending = (call, outcome = outcomeOf(call)) => [
  badge(outcome, outcome === "failed" ? `failed: ${call.error.code}` : words(outcome)),
  call.edited && faint(`Its user changed it to ${visible(JSON.stringify(call.edited))}`),
  call.approval && faint(`It is held for approval by ${call.approval.manager ?? call.approval.approver}.`),
  call.error && faint(visible(call.error.message), " ", call.error.may_have_run && whetherItRan(call)),
  call.result?.isError && faint(visible(String(call.result.content?.[0]?.text ?? ""))),
];
