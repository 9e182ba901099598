// Doing something: once at a time, under an idempotency key, with what came of it shown where it was done.

import { api, Lost } from "./api.js";
import { bad, h } from "./dom.js";
import { refresh } from "./live.js";
import { keep, kept, redraw } from "./view.js";

export const action = (name) => keep(name, () => new Action(name));

class Action {
  id = crypto.randomUUID();
  /** Its form is locked meanwhile, so that the screen shows what is being sent. */
  isBusy = false;

  constructor(name) {
    this.isOnPage = () => kept.get(name) === this;
  }

  /** An event handler. What `work` returns or throws becomes the `result` or the `error`. */
  of = (work) => async (event) => {
    event?.preventDefault();
    if (this.isBusy) return;
    const focused = document.activeElement, outcome = document.getElementById(this.id);
    outcome?.focus({ preventScroll: true });
    Object.assign(this, { isBusy: true, result: null, error: null });
    redraw();
    const ended = await work().then((result) => ({ result }), (error) => ({ error }));
    Object.assign(this, { isBusy: false, lost: null }, ended);
    refresh();
    redraw();
    if (!document.activeElement.contains(outcome)) return;
    for (const each of [outcome, focused]) each.focus({ preventScroll: true }); // A control that has gone or is locked refuses it.
    outcome.scrollIntoView({ block: "nearest" });
  };

  button = (label, work, className = "") => h("button", { type: "button", className, inert: this.isBusy, onclick: this.of(work) }, label);
  form = (work, ...fields) => h("form", { className: "stack", inert: this.isBusy, onsubmit: this.of(work) }, fields);

  /** `draw` is given the result. `otherwise` is for when there is nothing to tell. */
  view(draw, otherwise) {
    const resending = this.lost && h("p", { className: "wait" }, this.lost.message,
      " This may have gone through. Stay on this page: it is being sent again under the same key, which cannot repeat it.");
    const content = this.isBusy ? resending : this.error ? bad(this.error.message) : this.result && draw ? draw(this.result) : otherwise;
    return h("div", { id: this.id, className: "stack outcome", role: "status", tabIndex: -1 }, content);
  }

  send = (method, path, { key = crypto.randomUUID(), ...options } = {}) => this.insist(() => api(method, path, { ...options, key }));

  /** With no answer, `request` is made again each second, for as long as its page is open. */
  async insist(request) {
    for (let mayBeTaken = false; this.isOnPage(); mayBeTaken = true) {
      try {
        return await request();
      } catch (error) {
        // After a lost answer, a refusal that has not looked at the key says nothing of the first request.
        const isPassing = mayBeTaken && [401, 403, 429, 503].includes(error.status);
        if (!(error instanceof Lost || isPassing)) throw Object.assign(error, { mayBeTaken });
        this.lost = error;
      }
      redraw();
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
    throw new Lost("The page was left.");
  }
}
