// Durable calls by outcome over time, as stacked bars.

import { link } from "./address.js";
import { box, faint, h, localTime, words } from "./dom.js";

const OUTCOMES = ["completed", "ran", "open", "cancelled", "tool_error", "failed", "did_not_run", "in_doubt"];

const totalOf = (bucket) => OUTCOMES.reduce((sum, outcome) => sum + bucket[outcome], 0);
const when = (bucket) => localTime(bucket.start).slice(5, 16);
const told = (bucket) => `From ${when(bucket)}: ${OUTCOMES.filter((each) => bucket[each]).map((each) => `${bucket[each]} ${words(each)}`).join(", ") || "none"}`;

export function chart(buckets) {
  const most = Math.max(...buckets.map(totalOf));
  if (!most) return faint("There have been none. Reads that are answered at once are not kept.");
  const piece = (bucket) => (outcome) => bucket[outcome] && h("div", { className: `fill ${outcome}`, style: `height: ${(100 * bucket[outcome]) / most}%` });
  const key = (outcome) => {
    const text = `${buckets.reduce((sum, bucket) => sum + bucket[outcome], 0)} ${words(outcome)}`;
    return h("li", {}, h("span", { className: `fill ${outcome}` }), outcome === "open" ? text : link(text, "calls", { outcome, since: buckets[0].start }));
  };
  return [
    faint(`The highest bar is ${most}`),
    h("div", { className: "chart", role: "img", ariaLabel: buckets.filter(totalOf).map(told).join(". ") },
      buckets.map((bucket) => h("div", { title: told(bucket) }, OUTCOMES.map(piece(bucket))))),
    box("axis faint", h("span", {}, when(buckets[0])), h("span", {}, when(buckets[buckets.length >> 1])), h("span", {}, "now")),
    h("ul", { className: "legend" }, OUTCOMES.map(key)),
  ];
}
