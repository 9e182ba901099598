// What has been typed. It may be customer data, so it is kept in the tab and not in the address.

const drafts = new Map(JSON.parse(sessionStorage.getItem("drafts") ?? "[]").map(([name, entries]) => [name, new Map(entries)]));

addEventListener("pagehide", () => sessionStorage.setItem("drafts", JSON.stringify([...drafts].flatMap(([name, draft]) => (draft.size ? [[name, [...draft]]] : [])))));

/** A Map of a form's fields, which outlives the page and a reload. */
export const draftOf = (name) => drafts.get(name) ?? drafts.set(name, new Map()).get(name);

/** The properties of an input whose value lives in `draft`. */
export const bound = (draft, name, first = "", property = "value") =>
  ({ [property]: draft.get(name) ?? first, oninput: ({ target }) => draft.set(name, target[property]), autocomplete: "off" });
