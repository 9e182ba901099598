// Trying a tool: running it, or asking what the rules would say of its arguments.

import { action } from "./actions.js";
import { link } from "./address.js";
import { api } from "./api.js";
import { bad, badge, box, breakable, code, facts, faint, folded, h, json, p, strong, submit } from "./dom.js";
import { bound, draftOf } from "./drafts.js";
import { live } from "./live.js";
import { runner } from "./runs.js";
import { schemaForm } from "./schema-form.js";
import { appliedUser, isUserEdited } from "./user.js";

const VERDICTS = { runs: "would run", held: "would be held", denied: "would be denied", invalid: "invalid" };
const RECORD = { properties: { Record: { type: "object", description: "What guards see as record when you try the rules. A real call reads its own." } } };

export function trial({ tool, allowed, reason, effect, description, input_schema }, who, me) {
  const extras = draftOf(`extras ${tool}`), given = draftOf(`${extras.get("json") ? "json" : "fields"} ${tool}`);
  const fields = schemaForm(extras.get("json") ? {} : input_schema, given), record = schemaForm(RECORD, extras);
  const { form, view } = runner(me, tool, effect !== "read", fields.read);
  const trying = action(`try ${tool}`), typed = JSON.stringify([[...given], [...extras]]);
  const tick = (name, label) => h("label", { className: "tick" }, h("input", { type: "checkbox", ...bound(extras, name, false, "checked") }), label);
  const ask = async () => {
    appliedUser();
    return { typed, body: { ...who, tool, arguments: fields.read(), record: record.read().Record, after_untrusted: extras.get("untrusted") } };
  };
  const verdict = (asked) => asked.typed !== typed || isUserEdited()
    ? faint("The form has changed. Try the rules again.")
    : live(`verdict ${tool} ${typed}`, () => api("POST", "admin/explain", asked), ({ tools }) => verdictView(tools.find((each) => each.tool === tool).trial), 15);
  return [
    box("title", h("h3", { tabIndex: -1 }, breakable(tool)), link("Its calls", "calls", { tool })),
    allowed ? p(description) : bad(`This user cannot use it: ${reason}`),
    allowed && [
      form(fields.labels, box("row", submit("Run"), faint("A real call, as ", breakable(me.email)), input_schema.properties && tick("json", "Write it as JSON"))),
      trying.form(ask, folded(extras.get("Record") ? "The rules are given a record" : "Give the rules a record", record.labels),
        box("row", h("button", {}, "Try the rules"), tick("untrusted", "After untrusted content"))),
      trying.view(verdict),
    ],
    view,
  ];
}

const verdictView = ({ outcome, rule, message, holds, fixed_arguments, redacted }) => [
  box("title", badge(outcome, VERDICTS[outcome]), faint("The tool was not called.")),
  message && !holds?.length && p(message),
  facts({
    Rule: !holds?.length && rule && code(rule),
    "Held for": holds?.length && holds.map((each) => p(strong(each.approver), ", by ", code(each.rule), each.reason && `: ${each.reason}`)),
    "Filled in": Object.keys(fixed_arguments ?? {}).length && json(fixed_arguments),
    "Hidden in the result": redacted?.join(", "),
  }),
];
