// Writing a script, and running it as the chosen user.

import { link } from "./address.js";
import { box, breakable, card, faint, h, submit } from "./dom.js";
import { bound, draftOf } from "./drafts.js";
import { runner } from "./runs.js";
import { RUN_SCRIPT } from "./scripts.js";
import { asUser } from "./user.js";

const HINT = 'Python. Each tool is an async function, as in await crm__get(id="1"). The last expression is the result.';

export default () => asUser(draw);

function draw(me) {
  const code = bound(draftOf("script"), "code");
  const { form, view } = runner(me, RUN_SCRIPT, true, () => ({ code: code.value.trimEnd() }));
  const editor = h("textarea", {
    className: "editor", required: true, spellcheck: false, autocapitalize: "off", rows: 8, ...code,
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat && event.target.form.requestSubmit(),
  });
  return [
    box("title", h("h2", {}, "Run a script"), link("Earlier scripts", "calls", { tool: RUN_SCRIPT })),
    card(
      form(
        h("label", {}, "Code", editor, h("small", {}, HINT)),
        box("row", submit("Run"), faint("Or Ctrl+Enter. Its calls are real, and are made as ", breakable(me.email)))),
      view),
  ];
}
