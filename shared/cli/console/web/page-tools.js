// A user's tools, and why others are out of their reach.

import { link, note, USER_PARAMS } from "./address.js";
import { api } from "./api.js";
import { badge, box, breakable, code, empty, faint, h, p, table } from "./dom.js";
import { bound } from "./drafts.js";
import { live } from "./live.js";
import { trial } from "./trial.js";
import { asUser } from "./user.js";
import { keep, redraw } from "./view.js";

export default (params) => asUser((me, user) => {
  const who = Object.fromEntries(Object.keys(USER_PARAMS).map((part) => [part, user[part] || undefined]));
  const draw = ({ tools, servers }) => {
    const chosen = tools.find((each) => each.tool === params.tool), { allowed, refused = [] } = Object.groupBy(tools, (each) => (each.allowed ? "allowed" : "refused"));
    return [
      allowed || chosen ? chooser(allowed ?? [], params, chosen ? trial(chosen, who, me) : faint("Choose a tool to try it.")) : empty("This user has no tools."),
      outOfReach(refused, servers.filter(({ server, reason }) => reason && !tools.some((each) => each.server === server))),
    ];
  };
  return [h("h2", {}, "Tools of ", breakable(who.email)), live("tools", () => api("POST", "admin/explain", { body: who }), draw, 15)];
});

function chooser(tools, params, panel) {
  const search = bound(keep("search"), "find", params.find), wanted = search.value.toLowerCase().split(/[\s_]+/);
  const found = tools.filter(({ tool, effect, description }) => wanted.every((word) => `${tool} ${effect} ${description}`.toLowerCase().includes(word)));
  const choice = ({ tool, effect, approval, description }) =>
    h("button", { key: tool, className: "choice", ariaPressed: String(tool === params.tool), onclick: () => choose(tool) },
      h("span", { className: "title" }, code(tool), badge(effect), approval && badge("needs_approval")),
      h("span", { className: "faint" }, description.split("\n")[0].slice(0, 140)));
  return [
    h("label", { onchange: () => note({ find: search.value }) }, "Find a tool", h("input", { type: "search", spellcheck: false, ...search })),
    box("pair tools", box("card list", found.length ? found.map(choice) : faint("No tool matches.")), h("div", { key: params.tool, className: "card" }, panel)),
  ];
}

function choose(tool) {
  note({ tool, call: null });
  redraw();
  const panel = document.querySelector(".tools > :last-child");
  panel.querySelector(panel.querySelector("[required]") ? "input, select, textarea" : "h3").focus(); // Not where another Enter would run it.
}

function outOfReach(tools, servers) {
  const rows = [
    ...[...Map.groupBy(tools, (each) => `${each.server} ${each.reason}`).values()].map((alike) => [alike.map((each) => p(code(each.tool))), alike[0].reason]),
    ...servers.map(({ server, reason }) => [server, [reason, reason.startsWith("the server needs a sign-in") && p(link("Sign in", "sign-ins"))]]),
  ];
  return rows.length && [h("h2", {}, "Out of reach"), table(["Tool or server", "Why"], rows)];
}
