// Requests to the gateway, and telling "it said no" from "it did not answer".

// A local gateway believes these. A deployed one ignores them, and goes by the operator's token.
const OPERATOR = { email: "operator@localhost", roles: "Gateway.Admin" };
const USER_HEADERS = { email: "X-User-Email", roles: "X-User-Roles", region: "X-User-Region", workspace: "X-Workspace-Id", manager: "X-User-Manager", toolset: "X-Toolset" };

/** No answer came, so the request may have been taken. A refusal started nothing, and is an `Error` with a `status`. */
export class Lost extends Error {}

// No digit of a number is rounded away: one that a double would change is kept as it was written.
const digits = (text) => text.replace(/e.*|\D/gi, "").replace(/^0+/, "").match(/^.*[1-9]/)?.[0];
const isChanged = (value, source) => !Number.isSafeInteger(Math.trunc(value)) || digits(source) !== digits(String(value));
const exactly = (key, value, context) =>
  typeof value === "number" && context?.source && isChanged(value, context.source) ? JSON.rawJSON(context.source) : value;
export const parse = (text) => JSON.parse(text, exactly);

/** An answer has its `etag`. Given as `last`, it is returned again if it still holds. */
export async function api(method, path, { body, query, as = OPERATOR, key, last, seconds = 30 } = {}) {
  const headers = { "Content-Type": "application/json", "X-Console-Key": sessionStorage.getItem("key") ?? "" };
  for (const [part, name] of Object.entries(USER_HEADERS)) if (as[part]) headers[name] = encodeURIComponent(as[part].toWellFormed());
  if (key) headers["Idempotency-Key"] = key;
  if (last?.etag) headers["If-None-Match"] = last.etag;
  const url = `/api/v1/${path}${query ? `?${new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined))}` : ""}`;
  let response, answer;
  try {
    response = await fetch(url, { method, headers, body: body && JSON.stringify(body), signal: AbortSignal.timeout(seconds * 1000) });
    const text = await response.text();
    answer = /^[{[]/.test(text) ? parse(text) : null;
  } catch (error) {
    throw new Lost(error.name === "TimeoutError" ? `${location.host} has not answered in ${seconds} s.` : `Nothing answers at ${location.host}.`);
  }
  if (response.status === 304) return last;
  if (response.ok) return { ...answer, etag: response.headers.get("ETag") };
  const said = answer?.detail ?? `The gateway's host answered HTTP ${response.status}.`;
  if (["acceptance_unknown", "internal_error"].includes(answer?.code) || (response.status >= 500 && !answer?.code)) throw new Lost(said);
  throw Object.assign(new Error(said), { status: response.status });
}

/** A `read` of a call, which does `whole` only when its summary has changed, since reading what others wrote is audited. */
export const whenChanged = (id, whole) => async (last) => {
  const summary = JSON.stringify(await api("GET", `admin/calls/${encodeURIComponent(id)}`, { query: { quotes: false } }));
  return summary === last?.summary ? last : { ...(await whole()), summary };
};
