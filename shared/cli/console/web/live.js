// Reading the gateway's state for as long as it is on the screen.

import { Lost } from "./api.js";
import { bad, faint, h, orAsJson } from "./dom.js";
import { keep, redrawSoon } from "./view.js";

/** The readings that the screen shows. Only those are read again. */
export const onScreen = new Set();

export const refresh = () => onScreen.forEach((reading) => (reading.isDue = reading.pause !== null));

/**
 * The latest `value` or `error` of `read`, which is given its last value. While the gateway is lost or busy, they stay, and `lost` says why.
 *
 * `seconds` may be a function of the value, which gives null once that can no longer change.
 */
export function watch(name, read, seconds) {
  const reading = keep(name, () => ({ isDue: true }));
  onScreen.add(reading);
  if (reading.isDue && !reading.isBusy) poll(reading, read, seconds);
  return reading;
}

async function poll(reading, read, seconds) {
  clearTimeout(reading.timer);
  Object.assign(reading, { isDue: false, isBusy: true });
  const { value, error } = await read(reading.value).then((value) => ({ value }), (error) => ({ error }));
  const pause = error ? (error.status === 400 ? 60 : 2) : typeof seconds === "function" ? seconds(value) : seconds;
  const isPassing = error instanceof Lost || [429, 503].includes(error?.status);
  Object.assign(reading, { isBusy: false, pause }, isPassing ? { lost: error } : { value, error, lost: null, at: Date.now() });
  if (pause !== null) reading.timer = setTimeout(() => ((reading.isDue = true), redrawSoon()), pause * 1000);
  redrawSoon();
}

/** A refusal takes the place of what was shown. */
export const shown = ({ value, error, at }, draw) => (error ? bad(error.message) : at ? orAsJson(draw, value) : faint("Reading…"));
export const live = (name, read, draw, seconds) => shown(watch(name, read, seconds), draw);

/**
 * A card for each of `items`, a Map, and for each that has gone since the page opened. So none slides under the pointer.
 * `draw` is given the item, whether it has gone, and its key.
 */
export function steadyCards(items, draw, nothing) {
  const seen = keep("cards");
  for (const [key, item] of items) seen.set(key, item);
  const cardOf = ([key, item]) =>
    h("div", { key, className: items.has(key) ? "steady" : "steady is-gone" }, orAsJson(() => draw(item, !items.has(key), key), item));
  return seen.size ? [...seen].map(cardOf) : nothing;
}
