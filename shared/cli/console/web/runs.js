// Running a tool. This tab remembers its writes, so that the same arguments keep their idempotency key through a reload.

import { action } from "./actions.js";
import { address, note } from "./address.js";
import { parse } from "./api.js";
import { differences } from "./diff.js";
import { box, faint, p } from "./dom.js";
import { callView, followed } from "./own-call.js";
import { argumentsView } from "./scripts.js";
import { appliedUser } from "./user.js";

const KEPT_MILLISECONDS = 3_600_000;

/** `form` makes a form that runs the tool with the arguments that `read` gives. `view` shows the latest run. */
export function runner(me, tool, isWrite, read) {
  const running = action(`run ${tool}`), runs = runsOf(me, tool), callId = address().params.call;

  // A write that may have run keeps its key. Only "Run it again" makes a second.
  async function run(sent, earlier) {
    const as = appliedUser(), key = earlier?.key ?? crypto.randomUUID(), from = location.hash, before = runs.all().get(sent);
    if (isWrite) runs.set(sent, earlier ?? { key });
    const body = { tool, arguments: parse(sent), wait_seconds: isWrite ? 0 : 10, can_ask_user: true };
    const call = await running.send("POST", "calls", { as, body, key }).catch((error) => {
      if (error.status && !error.mayBeTaken) runs.set(sent, before);
      throw error;
    });
    if (isWrite || call.durable) runs.set(sent, { key, id: call.id });
    if (location.hash === from) note({ call: call.durable && call.id });
    const isRepeat = earlier?.id === call.id;
    return isRepeat && didNotRun(call) ? run(sent) : { call, sent, isRepeat };
  }

  function isTyped(sent) {
    try {
      return !differences(parse(sent), read()).length;
    } catch {
      return false; // The form has a fault.
    }
  }

  const ran = ({ call, sent, isRepeat }) => [
    isRepeat && isTyped(sent) && box("row", faint("This is the call that you have made already. It was not sent again."), running.button("Run it again", () => run(sent))),
    call.durable ? followed(call.id, tool) : callView(call),
  ];
  const unanswered = [...runs.all()].filter(([, each]) => !each.id).map(([sent, earlier]) => [
    p("A Run with these arguments got no answer, and may have gone through."),
    argumentsView(tool, parse(sent)),
    box("row", running.button("Find out", () => run(sent, earlier)), faint("It is sent under its own key: it runs now only if it has not yet.")),
  ]);
  const runOnce = async () => {
    const same = isWrite && [...runs.all()].find(([sent]) => isTyped(sent));
    return same ? run(...same) : run(JSON.stringify(read()));
  };
  return { form: (...fields) => running.form(runOnce, fields), view: running.view(ran, unanswered.length ? unanswered : callId && followed(callId, tool)) };
}

const didNotRun = ({ error, resolution, late_result, calls }) => error && !late_result && !calls?.length && !(resolution?.ran ?? error.may_have_run);

/** Those of one user and tool, by their arguments as JSON. Each has its `key`, and its call's `id` once that is known. */
function runsOf(me, tool) {
  const name = JSON.stringify(["runs", me.email.toLowerCase(), me.workspace, tool]);
  const all = () => new Map(JSON.parse(sessionStorage.getItem(name) ?? "[]").filter(([, run]) => Date.now() - run?.at < KEPT_MILLISECONDS));
  const set = (sent, run) => sessionStorage.setItem(name, JSON.stringify([...all().set(sent, run && { ...run, at: Date.now() })]));
  return { all, set };
}
