// Following a call that was made on this page.

import { chosenUser, link } from "./address.js";
import { api } from "./api.js";
import { badge, box, faint, h } from "./dom.js";
import { live } from "./live.js";
import { questionForm } from "./questions.js";
import { resultView } from "./result.js";

const FINAL = ["completed", "failed", "cancelled"];

export function followed(first) {
  if (FINAL.includes(first.status)) return view(first);
  return followedById(first.id, first.tool);
}

export function followedById(id, tool) {
  const as = chosenUser();
  // Its duration always changes while it is open, and drawing it again would empty a question's form.
  const read = async () => {
    const call = await api("GET", `calls/${encodeURIComponent(id)}`, { as });
    return FINAL.includes(call.status) ? call : { ...call, duration_ms: null };
  };
  const draw = (call) => (call.tool === tool ? view(call) : faint("The address names a call of another tool."));
  return live(read, draw, (call) => (FINAL.includes(call.status) ? null : call.status === "running" ? 0.5 : 2));
}

function whetherItRan({ error, resolution, late_result }) {
  if (late_result || resolution) return `It has since been found that it ${late_result || resolution.ran ? "ran" : "did not run"}.`;
  return `The tool ${error.may_have_run ? "may have run" : "did not run"}.`;
}

function view(call) {
  const { progress, error, result, approval } = call;
  const about = [call.durable ? h("a", { href: link("call", { id: call.id }) }, "Open this call") : "Inline", call.duration_ms != null && `, ${call.duration_ms} ms`];
  return box("stack",
    box("title", badge(result?.isError ? "tool_error" : call.status), faint(about)),
    progress && [h("progress", { ariaLabel: "Progress", ...(progress.total ? { value: progress.progress, max: progress.total } : {}) }), progress.message && faint(progress.message)],
    approval && h("p", {}, `It is held for approval by ${approval.approver}. `, approval.reason && `${approval.reason} `, "See ", h("a", { href: link("approvals") }, "Waiting"), "."),
    call.questions && questionForm(call, () => faint("Answered.")),
    error && [h("p", {}, h("code", {}, error.code), `: ${error.message}`), h("p", {}, h("strong", {}, whetherItRan(call)))],
    error?.code === "sign_in_required" && h("p", {}, "See ", h("a", { href: link("sign-ins") }, "Sign-ins"), "."),
    result && resultView(result));
}
