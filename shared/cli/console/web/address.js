// The address holds the page, the user, the filters and the open call: #page?name=value. So reload, Back and a pasted link all work.

import { h } from "./view.js";

/** The parameter that holds each part of the chosen user. They go from page to page. */
export const USER_PARAMS = { email: "as", roles: "roles", region: "region", workspace: "workspace", manager: "manager", toolset: "toolset" };

export function address() {
  const [page, ...query] = location.hash.slice(1).split("?");
  return { page, params: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

export function href(page, params = {}) {
  const user = Object.entries(address().params).filter(([name]) => Object.values(USER_PARAMS).includes(name));
  const given = Object.entries({ ...Object.fromEntries(user), ...params }).filter(([, value]) => value);
  return `#${page}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
}

export const link = (text, page, params) => h("a", { href: href(page, params) }, text);

/** A submit handler that opens this page afresh, with the form's fields and `more` as its parameters. */
export const reopen = (more) => (event) => {
  event.preventDefault();
  const typed = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]);
  const wanted = href(address().page, { ...more, ...Object.fromEntries(typed) });
  if (wanted !== location.hash) history.pushState(null, "", wanted);
  dispatchEvent(new HashChangeEvent("hashchange"));
};

/** Change parameters without opening the page afresh. */
export const note = (params) => history.replaceState(history.state, "", href(address().page, { ...address().params, ...params }));

/** Empty if none has been chosen. The gateway then takes its own default, or the operator's token. */
export function chosenUser() {
  const { params } = address();
  return params.as ? Object.fromEntries(Object.entries(USER_PARAMS).map(([part, name]) => [part, params[name]])) : {};
}
