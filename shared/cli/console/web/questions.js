// A call's questions, for its own user.

import { action } from "./actions.js";
import { box, faint, h, isWebLink, p, strong, submit, visible } from "./dom.js";
import { draftOf } from "./drafts.js";
import { schemaForm } from "./schema-form.js";
import { signIn } from "./sign-in.js";
import { appliedUser } from "./user.js";

/** A later round may use an earlier one's ids, so the whole of each question names it. */
export const roundOf = (call) => JSON.stringify([call.id, call.attempts, call.questions]);

/** `since` is what has become of the call, if it no longer asks these. */
export function questionForm(call, since) {
  const { server, questions } = call, answering = action(roundOf(call));
  const parts = questions.map((each) => {
    const form = each.mode === "form" && schemaForm({ properties: {}, ...each.schema }, draftOf(`${roundOf(call)} ${each.id}`), { isQuestion: true });
    return { ...each, form };
  });
  const answer = (word, told) => async () => {
    const answers = parts.map(({ id, form }) => [id, { action: word, content: word === "accept" && form ? form.read() : undefined }]);
    await answering.send("POST", `calls/${call.id}/answers`, { as: appliedUser(), body: { answers: Object.fromEntries(answers) } });
    return told;
  };
  const form = questions[0].mode === "sign_in"
    ? answering.form(() => signIn(answering, server), p(questions[0].message, " The call then goes on by itself."), box("row", submit(`Sign in to ${server}`)))
    : answering.form(answer("accept", "Answered."),
      parts.map(({ message, form, url }) => [p(strong(`${server} asks: `), visible(message)), form ? form.labels : linkTo(url)]),
      box("row", submit("Answer"), answering.button("Decline", answer("decline", "Declined."))));
  return [h("div", { inert: Boolean(since || answering.result) }, form), answering.view((told) => box("title", told, since), since)];
}

const linkTo = (url) => faint(isWebLink(url) ? h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, visible(url)) : url);
