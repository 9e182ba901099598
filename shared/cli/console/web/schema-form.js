// A form for a JSON Schema: a tool's arguments, or the answer to a question. What is typed is kept as text in a `draft`.

import { parse } from "./api.js";
import { folded, h, json, localTime } from "./dom.js";
import { bound } from "./drafts.js";

const MAX_DEPTH = 10;
const INPUT_TYPES = new Map([["email", "email"], ["uri", "url"], ["date", "date"], ["date-time", "datetime-local"]]);
const NUMBER = /^([-+]?)0*(\d*)(?:\.(\d*))?(e[-+]?\d+)?$/i;

/** `read` gives the value, or throws an error that names the field. A question has its server's titles, defaults and formats. */
export function schemaForm(root, draft, { isQuestion } = {}) {
  const { properties, required } = plain(root, root);
  const fields = Object.entries(properties ?? { Arguments: { type: "object" } }).map(([name, declared]) => {
    const schema = plain(declared, root), isRequired = Array.isArray(required) && required.includes(name);
    const asked = isQuestion && { first: schema.default, inputType: INPUT_TYPES.get(schema.format) };
    const { input, text, read } = control(schema, draft, name, { root, properties: { required: isRequired }, ...asked });
    const hasShape = input.properties.rows > 1 && (schema.properties ?? schema.items ?? schema.anyOf ?? schema.oneOf);
    const label = [
      h("label", {}, (isQuestion && declared?.title) || name, !isRequired && " (optional)", input, schema.description && h("small", {}, schema.description)),
      hasShape && folded(`The shape of ${name}`, json({ ...schema, $defs: root.$defs, definitions: root.definitions })),
    ];
    return { name, label, read: () => (text === "" ? undefined : read()) };
  });
  return {
    labels: fields.map((field) => field.label),
    read: () => (properties ? Object.fromEntries(fields.map((field) => [field.name, field.read()])) : (fields[0].read() ?? {})),
  };
}

/** With what it refers to put in its place, and without the null that only makes it optional. */
function plain(schema, root, depth = 0) {
  if (!schema || typeof schema !== "object" || depth > MAX_DEPTH) return {};
  const choices = (schema.anyOf ?? schema.oneOf ?? schema.allOf)?.filter((each) => each?.type !== "null");
  const target = schema.$ref?.startsWith("#/")
    ? schema.$ref.slice(2).split("/").reduce((parent, step) => parent?.[decodeURIComponent(step).replaceAll("~1", "/").replaceAll("~0", "~")], root)
    : choices?.length === 1 && choices[0];
  return { ...plain(target, root, depth + 1), ...schema };
}

/** As [value, label] pairs. */
function optionsOf(schema, root) {
  if (schema.enum) return schema.enum.map((value, index) => [value, schema.enumNames?.[index]]);
  if (typeOf(schema) === "boolean") return [[true], [false]];
  const choices = (schema.oneOf ?? schema.anyOf)?.map((each) => plain(each, root)).filter((each) => each.type !== "null");
  return choices?.length && choices.every((each) => "const" in each) && choices.map((each) => [each.const, each.title]);
}

const typeOf = (schema) => [schema.type].flat().find((each) => each !== "null");
const written = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** One value's `input`, its `text`, and a function that reads it. `first` is its value until something is typed. */
export function control(schema, draft, name, { root, properties, first, inputType }) {
  const type = typeOf(schema), multiple = type === "array", isTime = inputType === "datetime-local";
  const options = optionsOf(multiple ? plain(schema.items, root) : schema, root);
  const isText = type === "string" && !options, isNumber = ["number", "integer"].includes(type) && !options;
  const text = first == null ? "" : isTime ? localTime(first).replace(" ", "T") : isText ? first : JSON.stringify(first);
  // A default that its input cannot show is dropped, or it would be sent unseen.
  const field = bound(draft, name, inputType ? Object.assign(document.createElement("input"), { type: inputType, value: text }).value : text);
  const valueIn = isTime ? (text) => new Date(text).toISOString() : isText ? String : isNumber ? numberIn : jsonIn;
  let value, fault;
  try {
    value = valueIn(field.value);
  } catch (error) {
    fault = new Error(`${properties.ariaLabel ?? name}: ${error.message}`);
  }
  const placeholder = JSON.stringify(schema.default ?? undefined) ?? (isText || isNumber ? "" : "JSON");
  const common = { ...properties, ...field, placeholder, ariaInvalid: String(Boolean(fault && field.value)) };
  const input = options ? select(options, value, { ...properties, multiple }, (text) => draft.set(name, text))
    : inputType ? h("input", { type: inputType, step: "any", ...common })
    : isNumber ? h("input", { inputMode: "decimal", ...common })
    : h("textarea", { ...common, ...(isText ? { rows: 1, title: "Shift+Enter starts a new line.", onkeydown: submitOnEnter } : { rows: 3, spellcheck: false }) });
  const read = () => {
    if (fault) throw fault;
    return value;
  };
  return { input, text: field.value, read };
}

function select(options, value, properties, set) {
  const chosen = (properties.multiple ? [value].flat() : [value]).flatMap((each) => JSON.stringify(each) ?? []);
  const unlisted = chosen.filter((text) => !options.some(([each]) => JSON.stringify(each) === text)).map((text) => [parse(text)]);
  const oninput = ({ target }) => set(target.multiple && target.value ? `[${[...target.selectedOptions].map((each) => each.value)}]` : target.value);
  const option = ([each, label]) => h("option", { value: JSON.stringify(each), selected: chosen.includes(JSON.stringify(each)) }, label ?? written(each));
  return h("select", { ...properties, oninput }, !properties.multiple && h("option", { value: "" }), [...options, ...unlisted].map(option));
}

function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  this.form?.requestSubmit();
}

/** As people write one, such as .5 or +007, and with all its digits. */
function numberIn(text) {
  const [, sign, whole, fraction, exponent = ""] = NUMBER.exec(text.trim()) ?? [];
  if (sign === undefined || !/^[^e]*\d/i.test(text)) throw new Error(`"${text}" is not a number. Write it like 1250.5.`);
  return parse(`${sign === "-" ? "-" : ""}${whole || 0}${fraction ? `.${fraction}` : ""}${exponent}`);
}

function jsonIn(text) {
  try {
    return parse(text);
  } catch {
    throw new Error('this is not JSON. Write it like {"name": "text"}, ["a", "b"] or "text".');
  }
}
