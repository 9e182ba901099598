// A call's result, whole.

import { parse } from "./api.js";
import { box, code, faint, h, json, orAsJson, pre } from "./dom.js";

const views = new WeakMap();

/** It can be megabytes, so it is described once, and not at each keystroke. */
export const resultView = (result) => views.get(result) ?? views.set(result, describe(result)).get(result);

function describe({ content, structuredContent }) {
  const blocks = (Array.isArray(content) ? content : []).filter((block) => !repeats(block, structuredContent));
  const shown = [blocks.map((block) => orAsJson(blockView, block)), structuredContent != null && json(structuredContent)];
  return box("stack", blocks.length || structuredContent != null ? shown : faint("The result is empty."));
}

function repeats(block, structured) {
  try {
    return JSON.stringify(parse(block.text)) === JSON.stringify(structured);
  } catch {
    return false;
  }
}

const size = (base64) => `${Math.floor((String(base64 ?? "").length * 3) / 4).toLocaleString()} bytes`;

function blockView(block) {
  if (block?.type === "text") return pre(block.text);
  if (block?.type === "image" && /^image\/[\w.+-]+$/.test(block.mimeType)) {
    return h("img", { src: `data:${block.mimeType};base64,${block.data}`, alt: "An image from the tool" });
  }
  if (block?.type === "audio") return faint(`Audio: ${block.mimeType}, ${size(block.data)}`);
  if (block?.type === "resource_link") return faint(`A link to the resource ${block.name ?? ""} `, code(String(block.uri)));
  if (block?.type === "resource" && block.resource) {
    const { uri, mimeType, text, blob } = block.resource;
    return [faint("The resource ", code(String(uri)), mimeType && `, ${mimeType}`, text == null && `, ${size(blob)}`), text != null && pre(text)];
  }
  return json(block);
}
