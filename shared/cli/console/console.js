// Whatever comes from a server or a user enters the page through `h`, as text. The page's policy forbids any other way.

const main = document.querySelector("main");
const userForm = document.querySelector("#user");
const notice = document.querySelector("#notice");

// A local gateway believes these. A deployed one ignores them, and goes by the operator's token.
const OPERATOR = { email: "operator@localhost", roles: "Gateway.Admin" };
const TONES = {
  good: ["ok", "completed", "read"],
  wait: ["stale", "running", "awaiting_approval", "awaiting_input", "needs approval", "write", "unknown", "new", "changed"],
  bad: ["unavailable", "invalid", "failed", "tool error"],
};

function h(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

const box = (className, ...children) => h("div", { className }, children);
const faint = (text) => h("p", { className: "faint" }, text);
const time = (iso) => new Date(iso).toLocaleString("sv").replace(" ", "\u00a0"); // Local time, as 2026-01-31 09:00:00
const user = () => Object.fromEntries(new FormData(userForm));

// An approver must see the exact arguments: no digit rounded away, and no character that is invisible or reorders others.
const exactly = (key, value, context) =>
  typeof value === "number" && context?.source && !Number.isSafeInteger(Math.trunc(value)) ? JSON.rawJSON(context.source) : value;
const parse = (text) => JSON.parse(text, exactly);
const pretty = (value) =>
  JSON.stringify(value, null, 2).replace(/\p{Cf}/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);

function badge(word) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "";
  return h("span", { className: `badge ${tone}` }, word.replaceAll("_", " "));
}

function table(headings, rows, empty) {
  if (!rows.length) return faint(empty);
  const head = h("thead", {}, h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text))));
  const body = h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)))));
  return box("card list", h("table", {}, head, body));
}

/** An event handler that runs once at a time, and reports its failure. */
function action(work) {
  return async (event) => {
    event.preventDefault();
    const control = event.submitter ?? event.currentTarget;
    if (control.ariaDisabled === "true") return;
    control.ariaDisabled = "true";
    notice.textContent = "";
    try {
      await work(event);
    } catch (error) {
      notice.textContent = error.message;
    }
    control.ariaDisabled = "false";
  };
}

const button = (label, work, className = "") => h("button", { type: "button", className, onclick: action(work) }, label);

async function api(method, path, { body, as = OPERATOR } = {}) {
  const names = { email: "X-User-Email", roles: "X-User-Roles", region: "X-User-Region", workspace: "X-Workspace-Id" };
  const headers = { "Content-Type": "application/json", "X-Console-Key": sessionStorage.getItem("key") ?? "" };
  for (const [field, name] of Object.entries(names)) if (as[field]) headers[name] = encodeURIComponent(as[field]);
  const response = await fetch(`/api/v1/${path}`, { method, headers, body: body && JSON.stringify(body) });
  const text = await response.text();
  const answer = /^[{[]/.test(text) ? parse(text) : null;
  if (!response.ok) throw new Error(answer?.detail ?? `The gateway answered HTTP ${response.status}.`);
  return answer;
}

async function servers() {
  const { source, environment, servers } = await api("GET", "admin/servers");
  const refresh = async () => {
    const { problems } = await api("POST", "admin/refresh");
    await show(`Refreshed. ${problems.join(" ")}`);
  };
  const field = (entry, name) => String(Object.entries(entry).find(([key]) => key.toLowerCase() === name)?.[1] ?? "");
  const rows = servers.map((each) => [
    [h("strong", {}, field(each.entry, "name") || each.id), faint(field(each.entry, "url"))],
    [badge(each.status), each.error && faint(each.error)],
    each.tool_count,
    field(each.entry, "roles"),
  ]);
  return [
    box("title", h("h2", {}, "Servers"), faint(`From ${source}, for ${environment}`), button("Refresh now", refresh)),
    table(["Server", "Health", "Tools", "Roles"], rows, "The registry is empty."),
  ];
}

async function tools() {
  const who = Object.fromEntries(Object.entries(user()).filter(([, value]) => value));
  const [found, me] = await Promise.all([api("POST", "admin/explain", { body: who }), api("GET", "me", { as: who })]);
  const panel = box("card", faint("Choose a tool to try it."));
  const choose = (tool) => (event) => {
    for (const each of choices) each.ariaPressed = String(each === event.currentTarget);
    panel.replaceChildren(...trial(tool, who, me));
    panel.querySelector("input, select, textarea, button").focus();
  };
  const choices = found.tools.filter((tool) => tool.allowed).map((tool) =>
    h("button", { className: "choice", ariaPressed: "false", onclick: choose(tool) },
      h("span", { className: "title" }, h("code", {}, tool.tool), badge(tool.effect), tool.approval && badge("needs approval")),
      h("span", { className: "faint" }, tool.description.split("\n")[0].slice(0, 140))));
  const explained = new Set(found.tools.map((tool) => tool.server));
  const out = [
    ...found.tools.filter((tool) => !tool.allowed).map((tool) => [h("code", {}, tool.tool), tool.reason]),
    ...found.servers.filter((each) => each.reason && !explained.has(each.server)).map((each) => [each.server, each.reason]),
  ];
  return [
    h("h2", {}, `Tools of ${who.email}`),
    choices.length ? box("pair", box("card list", choices), panel) : faint("This user has no tools."),
    out.length ? [h("h2", {}, "Out of reach"), table(["Tool or server", "Why"], out)] : [],
  ];
}

/** A form control for one property of a schema, and a function that reads its value: undefined if it is left empty. */
function control(declared, required) {
  const schema = { ...declared.anyOf?.find((each) => each.type !== "null"), ...declared };
  const type = [schema.type].flat().find((each) => each !== "null");
  const options = schema.enum ?? (type === "boolean" ? [true, false] : null);
  if (options) {
    const select = h("select", { required }, h("option", { value: "" }), options.map((each, value) => h("option", { value }, String(each))));
    return [select, () => (select.value ? options[select.value] : undefined)];
  }
  const isNumber = type === "integer" || type === "number";
  const placeholder = schema.default == null ? "" : JSON.stringify(schema.default);
  const input = type === "string" || isNumber
    ? h("input", { required, placeholder, type: isNumber ? "number" : "text", step: type === "integer" ? 1 : "any" })
    : h("textarea", { required, placeholder: placeholder || "JSON", rows: 3 });
  return [input, () => (!input.value ? undefined : type === "string" ? input.value : parse(input.value))];
}

function trial(tool, who, me) {
  const { properties, required = [] } = tool.input_schema;
  const fields = Object.entries(properties ?? { "Arguments": { type: "object" } })
    .map(([name, schema]) => [name, schema, ...control(schema, required.includes(name))]);
  const outcome = h("div", { className: "stack", role: "status" });
  const run = async () => {
    const values = Object.fromEntries(fields.map(([name, , , read]) => [name, read()]));
    const body = { tool: tool.tool, arguments: properties ? values : values.Arguments, wait_seconds: tool.effect === "read" ? 10 : 1 };
    outcome.replaceChildren();
    try {
      await follow(await api("POST", "calls", { as: who, body }), who, outcome);
    } catch (error) {
      outcome.replaceChildren(h("p", { className: "bad" }, error.message));
    }
  };
  const labels = fields.map(([name, schema, input]) =>
    h("label", {}, `${name}${required.includes(name) ? "" : " (optional)"}`, input, schema.description));
  const submit = box("title", h("span", {}, h("button", { className: "primary" }, "Run")), faint(`A real call, as ${me.email}`));
  return [h("h3", {}, tool.tool), h("p", {}, tool.description), h("form", { className: "stack", onsubmit: action(run) }, labels, submit), outcome];
}

async function follow(call, who, place) {
  for (;;) {
    const { progress, error, result } = call;
    const texts = result?.content?.map((block) => block.text ?? `[${block.type}]`).join("\n");
    place.replaceChildren(box("stack",
      box("title", badge(result?.isError ? "tool error" : call.status), faint(`${call.durable ? "Durable" : "Inline"}, ${call.duration_ms} ms`)),
      progress && [h("progress", progress.total ? { value: progress.progress, max: progress.total } : {}), faint(progress.message)],
      call.approval && h("p", {}, "It is held. See ", h("a", { href: "#approvals" }, "Approvals"), "."),
      call.status === "awaiting_input" && h("p", {}, "It is waiting for its user to sign in, and then goes on by itself."),
      error && h("p", {}, failure(error)),
      (call.status === "awaiting_input" || (error?.code === "sign_in_required" && !error.claims)) &&
        h("p", {}, "To sign in: ", h("code", {}, `tool-gateway connect ${call.server}`)),
      result && h("pre", {}, result.structuredContent ? pretty(result.structuredContent) : texts)));
    if (call.status !== "running" || !place.isConnected) return;
    call = await api("GET", `calls/${call.id}?wait_seconds=0.5`, { as: who });
  }
}

const failure = (error) => `${error.code}: ${error.message}. The tool ${error.may_have_run ? "may have run" : "did not run"}.`;

async function calls() {
  const results = box("stack");
  const row = (call) => {
    const steps = call.timeline.map((each) => h("li", {}, `${time(each.started_at).slice(11)} ${each.outcome?.replaceAll("_", " ") ?? "running"}`,
      each.ended_at && ` after ${new Date(each.ended_at) - new Date(each.started_at)} ms`));
    const timeline = h("details", {}, h("summary", {}, `${steps.length} ${steps.length === 1 ? "attempt" : "attempts"}`), h("ol", {}, steps),
      call.error && faint(failure(call.error)), call.has_late_result && faint("A late result shows that it ran."),
      call.decided_by && faint(`Decided by ${call.decided_by}`), faint(`Call ${call.id}`));
    return [time(call.created_at), call.user, h("code", {}, call.tool), [badge(call.status), call.error && faint(call.error.code)], timeline];
  };
  const load = async (cursor = "") => {
    const page = await api("GET", `admin/calls?${new URLSearchParams([...new FormData(filters), ["cursor", cursor]])}`);
    results.replaceChildren(table(["Made", "User", "Tool", "Status", "Timeline"], page.calls.map(row), "No durable call matches."));
    if (page.next) results.append(box("row", button("Older", () => load(page.next))));
  };
  const statuses = ["", "awaiting_approval", "awaiting_input", "running", "completed", "failed", "cancelled"];
  const filters = h("form", { className: "row", onsubmit: action(() => load()) },
    h("label", {}, "Made by", h("input", { name: "user" })),
    h("label", {}, "Tool", h("input", { name: "tool" })),
    h("label", {}, "Status", h("select", { name: "status" }, statuses.map((value) => h("option", { value }, value.replaceAll("_", " ") || "any")))),
    h("label", {}, "Error code", h("input", { name: "code" })),
    h("button", {}, "Find"));
  await load();
  return [h("h2", {}, "Durable calls"), filters, results];
}

async function approvals() {
  const who = user();
  const [{ calls }, me] = await Promise.all([api("GET", "approvals", { as: who }), api("GET", "me", { as: who })]);
  const card = (call) => {
    const reason = h("input", {});
    const decide = (approved) => async () => {
      const decided = await api("POST", `calls/${call.id}/approval`, { as: who, body: { approved, approver: call.approval.approver, reason: reason.value || null } });
      place.focus();
      await follow(decided, who, place);
    };
    const place = h("div", { role: "status", tabIndex: -1 },
      box("row", h("label", {}, "Reason (optional)", reason), button("Approve", decide(true), "primary"), button("Deny", decide(false))));
    const { requested_by, expires_at, preview } = call.approval;
    return box("card", h("h3", {}, call.tool), faint(`Asked by ${requested_by}. Expires ${time(expires_at)}.`),
      call.approval.reason && h("p", {}, call.approval.reason), h("pre", {}, pretty(call.approval.arguments)),
      preview !== undefined && [faint("As it was when the call was held:"), h("pre", {}, pretty(preview))], place);
  };
  return [h("h2", {}, `Waiting for ${me.email}`), calls.length ? calls.map(card) : faint("Nothing is waiting.")];
}

async function changes() {
  const { tools } = await api("GET", "admin/pins");
  const side = (title, form, other, mark) => {
    const others = new Set(other ? pretty(other).split("\n") : []);
    const lines = form ? pretty(form).split("\n").map((line) => [others.has(line) ? line : h(mark, {}, line), "\n"]) : ["Nothing: the tool is new."];
    return box("stack", faint(title), h("pre", {}, lines));
  };
  const card = ({ server, tool, digest, accepted, offered }) => {
    const accept = async () => {
      await api("POST", `admin/pins/${server}`, { body: { tool, digest } });
      await show(`${tool} is accepted.`);
    };
    return box("card",
      box("title", h("h3", {}, `${server}: ${tool}`), badge(accepted ? "changed" : "new"), button("Accept", accept, "primary")),
      box("pair", side("Accepted", accepted, offered, "del"), side("Offered now", offered, accepted, "ins")));
  };
  return [h("h2", {}, "Changed tools on pinned servers"), tools.length ? tools.map(card) : faint("No tool is held.")];
}

const SECTIONS = { "#servers": servers, "#tools": tools, "#calls": calls, "#approvals": approvals, "#changes": changes };
let latest = 0;

async function show(message = "") {
  const hash = location.hash in SECTIONS ? location.hash : "#servers";
  const turn = ++latest;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === hash ? "page" : null;
  userForm.style.display = ["#tools", "#approvals"].includes(hash) ? "" : "none";
  const parts = await SECTIONS[hash]().catch((error) => [h("p", { className: "bad" }, error.message)]);
  if (turn !== latest) return;
  const hadFocus = main.contains(document.activeElement);
  main.replaceChildren(...parts.flat());
  notice.textContent = message;
  if (hadFocus) main.focus();
}

if (location.hash.startsWith("#key=")) {
  sessionStorage.setItem("key", location.hash.slice("#key=".length));
  history.replaceState(null, "", "#servers");
}
const me = await api("GET", "me", { as: {} }).catch(() => ({ email: "user@example.com", roles: [] }));
userForm.elements.email.value = me.email;
userForm.elements.roles.value = me.roles.join(", ");
userForm.onsubmit = action(() => show());
addEventListener("hashchange", () => show());
await show();
