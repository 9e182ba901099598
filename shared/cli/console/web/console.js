// The shell: the page that the address names, and how fresh it is.

import { address, href } from "./address.js";
import { api, Lost } from "./api.js";
import { faint, h, localTime, p, strong } from "./dom.js";
import { onScreen, watch } from "./live.js";
import { kept, mount, redraw } from "./view.js";

const TABS = { overview: "Overview", calls: "Calls", approvals: "Waiting", tools: "Tools", script: "Script", servers: "Servers", changes: "Changed tools", "sign-ins": "Sign-ins" };

/** Each page is drawn by the file of its name. A call's page has no tab of its own. */
const PAGES = new Map(await Promise.all([...Object.keys(TABS), "call"].map(async (name) => [name, (await import(`./page-${name}.js`)).default])));

function screen() {
  const { page: named, params } = address(), page = PAGES.has(named) ? named : "overview", section = page === "call" ? "calls" : page;
  document.title = `${TABS[page] ?? "A call"} · Tool gateway`;
  onScreen.clear();
  const content = PAGES.get(page)(params);
  // A reading may be slow because a server is. The gateway is frozen only if it cannot answer a trifle either.
  watch("pulse", () => api("GET", "me", { seconds: 4 }), 3);
  const oldest = Math.min(...[...onScreen].filter((each) => each.at && each.pause !== null).map((each) => each.at));
  const readAt = Number.isFinite(oldest) && localTime(oldest).slice(11);
  const lost = [...onScreen].find((each) => each.lost)?.lost;
  const tab = ([name, text]) => h("a", { href: href(name), ariaCurrent: name === section ? "page" : null }, text);
  return h("body", { className: lost ? "is-old" : "" },
    h("header", {}, h("h1", {}, "Tool gateway"), h("nav", {}, Object.entries(TABS).map(tab)), readAt && faint(`Read at ${readAt}`)),
    h("div", { id: "lost", role: "alert" },
      lost && p(lost instanceof Lost && strong("The gateway is lost. "), lost.message, readAt && ` This page is as it was at ${readAt}.`, " Trying again…")),
    h("main", { tabIndex: -1 }, h("div", { key: page, className: "page" }, content)));
}

function open(event) {
  if (location.hash.startsWith("#key=")) {
    sessionStorage.setItem("key", location.hash.slice("#key=".length));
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
addEventListener("input", redraw);
addEventListener("hashchange", open);
mount(screen);
open();
