// Following the calls of a batch or an undo, a few at a time.

import { pauseAfter, readerOf } from "./endings.js";
import { watch } from "./live.js";

const READS_AT_ONCE = 25;

const pauseOf = ({ latest }) => (latest ? pauseAfter(latest) : 0);

/** Keep the `latest` of each of `items`, which have a call's `id`, current. They take turns. Returns any refusal. */
export function follow(name, items, areOwn) {
  const read = async () => {
    const due = items.filter((item) => pauseOf(item) !== null && Date.now() >= (item.readAt ?? 0) + pauseOf(item) * 1000);
    await Promise.all(due.sort((a, b) => (a.readAt ?? 0) - (b.readAt ?? 0)).slice(0, READS_AT_ONCE).map(async (item) => {
      const latest = await readerOf(item.id, areOwn)(item.latest).catch((error) => {
        if (error.status !== 404) throw error;
        return { id: item.id, status: "failed", error: { code: "unknown_call", message: error.message, may_have_run: true } };
      });
      Object.assign(item, { latest, readAt: Date.now() });
    }));
  };
  return items.some((item) => pauseOf(item) !== null) && watch(name, read, 0.5).error;
}
