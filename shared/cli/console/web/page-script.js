// Writing a script, and running it as the chosen user.

import { link } from "./address.js";
import { box, breakable, card, faint, submit } from "./dom.js";
import { runner } from "./runs.js";
import { RUN_SCRIPT } from "./scripts.js";
import { asUser } from "./user.js";
import { h } from "./view.js";

const HINT = 'Python. Each tool is an async function, as in await crm__get(id="1"). The last expression is the result.';

export default () => asUser(draw);

function draw(me) {
  const { form, view } = runner(me, RUN_SCRIPT, true);
  // The draft may hold customer data, so it is kept in the tab and not in the address.
  const code = sessionStorage.getItem("script") ?? "";
  const editor = h("textarea", {
    className: "editor", required: true, spellcheck: false, autocapitalize: "off", rows: 8, value: code,
    oninput: ({ target }) => sessionStorage.setItem("script", target.value),
    onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat && event.target.form.requestSubmit(),
  });
  return [
    box("title", h("h2", {}, "Run a script"), link("Earlier scripts", "calls", { tool: RUN_SCRIPT })),
    card(
      form(() => ({ code: code.trimEnd() }),
        h("label", {}, "Code", editor, h("small", {}, HINT)),
        box("row", submit("Run"), faint("Or Ctrl+Enter. Its calls are real, and are made as ", breakable(me.email)))),
      view),
  ];
}
