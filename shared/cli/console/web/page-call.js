// One call: what happened, and what an operator can do about it.

import { action } from "./actions.js";
import { api, whenChanged } from "./api.js";
import { box, breakable, card, code, facts, faint, h, p, pre, submit, time } from "./dom.js";
import { bound, draftOf } from "./drafts.js";
import { outcomeBadge } from "./endings.js";
import { live } from "./live.js";
import { cancelControl, progressView } from "./own-call.js";
import { resultView } from "./result.js";
import { argumentsView, scriptCalls, toItsScript } from "./scripts.js";
import { undoCard } from "./undo.js";

export default ({ id = "none" }) => live("call", whenChanged(id.trim(), () => api("GET", `admin/calls/${encodeURIComponent(id.trim())}`)), draw, 2);

const draw = (call) => [
  box("title", h("h2", {}, breakable(call.tool)), outcomeBadge(call), toItsScript(call)),
  card(
    h("p", { className: "story" }, call.story),
    progressView(call.progress),
    call.calls && call.error && pre(call.error.message),
    facts({
      "Made by": breakable(call.user),
      Workspace: call.workspace,
      Server: call.server,
      Effect: call.effect,
      "Call id": code(call.id),
      "Request id": call.request_id && code(call.request_id),
    })),
  contentCard(call),
  call.is_open && cancelControl(call),
  resolveCard(call),
  !call.is_open && undoCard(call),
  card(h("h3", {}, "Timeline"), h("ol", { className: "timeline" }, call.events.map(({ at, text }) => h("li", {}, at ? time(at) : faint("Time not kept"), p(text))))),
  scriptCalls(call.calls, "Effect", (each) => each.effect),
];

function contentCard({ id, calls, events }) {
  const opening = action("open"), input = calls ? "Code" : "Arguments";
  const read = () => api("GET", `admin/calls/${id}`, { query: { content: true } });
  const draw = ({ tool, arguments: given, result }) =>
    [h("h4", {}, input), argumentsView(tool, given), h("h4", {}, "Result"), result ? resultView(result) : faint("It has none.")];
  return card(
    h("h3", {}, `${input} and result`),
    !opening.result && box("row", opening.button("Show them", async () => true), faint("They are customer data, so reading them is audited.")),
    opening.view(() => live(`content after ${events.length} events`, read, draw, null)));
}

function resolveCard({ id, in_doubt }) {
  const resolving = action("resolve"), draft = draftOf(`resolution ${id}`), ran = draft.get("ran");
  const resolve = () => resolving.send("POST", `admin/calls/${id}/resolution`, { body: { ran, note: draft.get("note") } });
  const choice = (value, text) => h("label", { className: "tick" },
    h("input", { type: "radio", name: "ran", required: true, checked: value === ran, oninput: () => draft.set("ran", value) }), text);
  return (in_doubt || resolving.isBusy || resolving.result || resolving.error) && card(
    h("h3", {}, "Resolve the doubt"),
    in_doubt && !resolving.result && resolving.form(resolve,
      h("fieldset", { className: "row" }, h("legend", {}, "What does the target system show?"), choice(true, "It ran"), choice(false, "It did not run")),
      h("label", {}, "How you know", h("input", { required: true, maxLength: 1000, ...bound(draft, "note") }),
        h("small", {}, "The call's user can read this. It cannot be changed.")),
      box("row", submit("Resolve"))),
    resolving.view(() => `Resolved: it ${ran ? "ran" : "did not run"}.`));
}
