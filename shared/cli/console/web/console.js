// The shell: the page that the address names, and how fresh it is.

import { address, href } from "./address.js";
import { keepKey } from "./api.js";
import { faint, localTime, p, strong } from "./dom.js";
import { onScreen } from "./live.js";
import approvals from "./page-approvals.js";
import call from "./page-call.js";
import calls from "./page-calls.js";
import changes from "./page-changes.js";
import overview from "./page-overview.js";
import script from "./page-script.js";
import servers from "./page-servers.js";
import signIns from "./page-sign-ins.js";
import tools from "./page-tools.js";
import { noteReturn } from "./sign-in.js";
import { watchMe } from "./user.js";
import { h, kept, mount, redraw } from "./view.js";

const PAGES = {
  overview: ["Overview", overview],
  calls: ["Calls", calls],
  approvals: ["Waiting", approvals],
  tools: ["Tools", tools],
  script: ["Script", script],
  servers: ["Servers", servers],
  changes: ["Changed tools", changes],
  "sign-ins": ["Sign-ins", signIns],
};

function screen() {
  const { page, params } = address();
  const section = page === "call" ? "calls" : Object.hasOwn(PAGES, page) ? page : "overview";
  const [title, draw] = page === "call" ? ["A call", call] : PAGES[section];
  document.title = `${title} · Tool gateway`;
  onScreen.clear();
  const content = draw(params);
  const oldest = Math.min(...[...onScreen].filter((each) => each.at && each.pause !== null).map((each) => each.at));
  const readAt = Number.isFinite(oldest) && localTime(oldest).slice(11);
  const lost = [watchMe(), ...onScreen].find((each) => each.lost)?.lost;
  const tab = ([name, [text]]) => h("a", { href: href(name), ariaCurrent: name === section ? "page" : null }, text);
  return h("body", { className: lost ? "is-old" : "" },
    h("header", {}, h("h1", {}, "Tool gateway"), h("nav", {}, Object.entries(PAGES).map(tab)), readAt && faint(`Read at ${readAt}`)),
    h("div", { id: "lost", role: "alert" },
      lost && p(strong("The gateway is lost. "), lost.message, readAt && ` This page is as it was at ${readAt}.`, " Trying again…")),
    h("main", { tabIndex: -1 }, h("div", { key: page, className: "page" }, content)));
}

function open(event) {
  if (location.hash.startsWith("#key=")) {
    keepKey(location.hash.slice("#key=".length));
    history.replaceState(null, "", "/#overview");
  }
  kept.clear();
  redraw();
  const main = document.querySelector("main");
  if (event && !main.contains(document.activeElement)) main.focus({ preventScroll: true });
  main.style.minHeight = history.state ? `calc(${history.state}px + 100vh)` : ""; // Rows come later.
  scrollTo(0, history.state);
}

// The second click of a double click would repeat the first, or land on whatever has moved under the pointer.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
addEventListener("keydown", (event) => event.key === "Enter" && event.repeat && !event.target.matches("textarea") && event.preventDefault());
for (const type of ["click", "scrollend"]) addEventListener(type, () => history.replaceState(scrollY, ""));
addEventListener("hashchange", open);
mount(screen);
noteReturn();
open();
