// One held call in a batch's table: its tick, its values, and what has come of it.

import { link } from "./address.js";
import { bad, badge, box, code, faint, folded, h, json, visible } from "./dom.js";
import { ending, lostTheRace, outcomeOf } from "./endings.js";
import { proposal } from "./proposal.js";
import { control } from "./schema-form.js";
import { decisionDraft } from "./user.js";
import { redraw } from "./view.js";

export const HEADINGS = ["Call", "Values", "Status"];

/** It differs whenever a person is asked something new about a call. It is kept in drafts, so it has only the edited arguments. */
export const questionOf = ({ id, approval, edited }) => JSON.stringify([id, approval.approver, approval.expires_at, edited]);

/** The question that this user's draft for the call answers, if they have been shown one. */
export const lastShown = (call) => decisionDraft(call.id).get("question");

/** What a person is asked about one call. A call that is edited, or comes to them again, is a new row in the same place. */
export class Row {
  /** Whether the gateway still lists this question. */
  isHeld = true;
  /** The `decision` that was taken or its `refusal`, and the `latest` reading of the call once it is closed. */
  decision; refusal; latest;

  /** A row that has changed, or that `isLate`, has a warning, and must be ticked by its reader. */
  constructor(call, place, isLate) {
    const { id, tool, approval, undoes } = call, question = questionOf(call), draft = decisionDraft(id), edits = decisionDraft(`edits of ${id}`);
    Object.assign(this, { id, tool, approval, undoes, question, place, draft, edits });
    if (lastShown(call) === question) return;
    const warning = lastShown(call) ? "This has changed since it was first shown." : isLate && "This has just been added.";
    draft.set("question", question).set("warning", warning).set("tick", warning ? null : true).delete("editing");
    edits.clear();
  }

  /** True, false, or null while it is left out of the decision. */
  get tick() {
    return this.draft.get("tick");
  }

  set tick(isTicked) {
    this.draft.set("tick", isTicked);
  }

  get isOpen() {
    return this.isHeld && !this.decision;
  }

  get outcome() {
    if (!this.latest) return "checking";
    return this.decision?.approved === false && !lostTheRace(this.latest) ? "dropped" : outcomeOf(this.latest);
  }

  /** Throws if a value is not of its type. The arguments always go with an approval, which binds it to them. */
  decide(reason) {
    const edited = () => Object.fromEntries(this.#fields().map(({ name, value, read }) => [name, this.edits.has(name) ? read() : value]));
    const verdict = this.tick ? { arguments: edited() } : { reason };
    return { call: this.id, approver: this.approval.approver, approved: this.tick, ...verdict };
  }

  cells(isOwn) {
    const { isOpen } = this;
    const tick = h("input", {
      type: "checkbox", ariaLabel: `Approve call ${this.place}`, disabled: !isOpen,
      checked: Boolean(isOpen ? this.tick : this.decision?.approved), indeterminate: isOpen && this.tick === null,
      oninput: ({ target }) => (this.tick = target.checked),
    });
    const name = box("name", h("label", { className: "tick" }, tick, `${this.place}.`), link(code(this.tool), "call", { id: this.id }));
    return [name, ...(isOpen ? this.#open(isOwn && !this.undoes) : this.#closed()).map((content) => box("stack close", content))];
  }

  #open(mayEdit) {
    const { arguments: given, changes, preview, reason } = this.approval, isEditing = this.draft.get("editing"), label = isEditing ? "Discard edits" : "Edit";
    const onclick = ({ target }) => {
      this.draft.set("editing", !isEditing);
      this.edits.clear();
      redraw();
      target.closest("td").querySelector("input, select, textarea, button").focus();
    };
    const more = box("more",
      mayEdit && Object.keys(given).length && h("button", { type: "button", ariaLabel: `${label}: call ${this.place}`, onclick }, label),
      preview !== undefined && folded("The record", json(preview)));
    const warning = this.tick === null && h("p", { className: "wait" }, this.draft.get("warning"), " Read it, and tick it to approve it.");
    return [
      [proposal(given, changes, isEditing ? new Map(this.#fields().map(({ name, input }) => [name, input])) : null), more],
      [badge("held"), reason && faint(visible(reason)), warning, this.refusal && bad(visible(this.refusal))],
    ];
  }

  #closed() {
    const { arguments: given, changes } = this.approval, { edited, ...latest } = this.latest ?? {}, sent = { ...given, ...edited };
    return [
      // An edit may have named another record, so the old values are not shown beside it.
      JSON.stringify(sent) === JSON.stringify(given) ? proposal(given, changes) : proposal(sent),
      [
        ending(latest, this.outcome),
        edited && faint(`Edited: ${visible(Object.keys(edited).join(", "))}`),
        this.decision?.approved === false && faint(lostTheRace(latest)),
      ],
    ];
  }

  /** Each input is of the type that its value has. */
  #fields() {
    return Object.entries(this.approval.arguments).map(([name, value]) => {
      const type = JSON.isRawJSON(value) ? "number" : typeof value;
      return { name, value, ...control({ type }, this.edits, name, { first: value, properties: { ariaLabel: `${name} of call ${this.place}` } }) };
    });
  }
}
