// @ts-check
// A call's note and mark. They are saved as they change, and never over a colleague's.

import { ApiError } from "../shared/api.js";
import { may, t } from "../shared/context.js";
import { button, fill, h } from "../shared/dom.js";
import { chip, label } from "../shared/labels.js";

/** @typedef {import("./source.js").Source} Source */
/** @typedef {{ run: number, step: number, rank: number, name: string }} Call */

const MARKS = ["confirmed", "expected", "ignore"];
const TYPING_PAUSE = 400; // milliseconds
const RETRY_PAUSE = 3000;
const KEEPALIVE_CHARS = 2000; // requests that outlive a page may hold 64 KiB between them

/** Forms whose text the server does not have yet. They outlive the selection of another call. */
const unsaved = /** @type {Map<string, NoteForm>} */ (new Map());

/** @type {(call: Call) => string} */
const keyOf = ({ run, step, rank, name }) => [run, step, rank, name].join();

/** @type {(error: unknown) => boolean} */
const isConflict = (error) => error instanceof ApiError && error.status === 409;

/** @param {Source} source @param {Call} call */
export function noteForm(source, call) {
  if (may("write")) return (unsaved.get(keyOf(call)) ?? new NoteForm(source, call)).element;
  const note = source.noteOn(call);
  const heading = h(".spread", h("h3", t("Note")), note?.mark && chip(label(note.mark)));
  return h(".note-form", { hidden: !note }, heading, h("p.note-text", note?.text));
}

addEventListener("beforeunload", (event) => {
  for (const form of unsaved.values()) {
    form.save();
    if (form.mayBeLost) event.preventDefault();
  }
});

class NoteForm {
  #source;
  #call;
  #area;
  #marks;
  #status = h("span.muted", { role: "status" });
  #conflict = h(".conflict", { role: "alert" });
  /** The texts that may be overwritten: the last that was read, and those sent since. */
  #known;
  #sent = /** @type {string | null} */ (null);
  #mark = /** @type {string | null} */ (null);
  #timer = 0;
  #hasFailed = false;

  /** @param {Source} source @param {Call} call */
  constructor(source, call) {
    this.#source = source;
    this.#call = call;
    this.#known = [(this.#sent = this.#stored.text)];
    this.#area = h("textarea", {
      value: this.#stored.text,
      rows: 2,
      maxLength: 10_000,
      placeholder: t("A note for whoever looks next"),
      "aria-label": t("Note"),
      oninput: () => this.#edited(),
      onchange: () => this.save(),
    });
    this.#marks = MARKS.map((name) => button(label(name), () => this.#toggle(name)));
    this.#showMark(this.#stored.mark);
    const marks = h(".switch.last", { role: "group", "aria-label": t("Mark") }, this.#marks);
    const heading = h(".spread", h("h3", t("Note")), this.#status, marks);
    this.element = h(".note-form", heading, this.#area, this.#conflict);
  }

  get mayBeLost() {
    return this.#hasFailed || this.#area.value.length > KEEPALIVE_CHARS;
  }

  async save() {
    clearTimeout(this.#timer);
    const text = this.#area.value;
    if (text === this.#sent || this.#conflict.firstChild) return;
    const change = { text, was: { text: [...new Set(this.#known)] } };
    this.#known.push((this.#sent = text));
    try {
      await this.#source.changeNote(this.#call, change, text.length <= KEEPALIVE_CHARS);
      if (text === this.#sent) this.#saved(text);
    } catch (error) {
      if (text === this.#sent) this.#failed(error); // else a later save has overtaken it
    }
  }

  /** @returns {{ mark: string | null, text: string }} */
  get #stored() {
    return this.#source.noteOn(this.#call) ?? { mark: null, text: "" };
  }

  #edited() {
    unsaved.set(keyOf(this.#call), this);
    this.#sent = null;
    if (!this.#hasFailed) fill(this.#status);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.save(), TYPING_PAUSE);
  }

  /** @param {string} text */
  #saved(text) {
    unsaved.delete(keyOf(this.#call));
    [this.#known, this.#hasFailed] = [[text], false];
    fill(this.#status, t("Saved"));
  }

  /** @param {unknown} error */
  #failed(error) {
    [this.#sent, this.#hasFailed] = [null, true];
    fill(this.#status, h("span.problem", { title: String(error) }, t("Not saved")));
    if (isConflict(error)) this.#offerChoice(this.#stored.text);
    else this.#timer = setTimeout(() => this.save(), RETRY_PAUSE);
  }

  /** @param {string} theirs */
  #offerChoice(theirs) {
    /** @type {(title: string, merged: () => string) => HTMLElement} */
    const choice = (title, merged) =>
      button(title, () => {
        [this.#area.value, this.#known] = [merged(), [theirs]];
        fill(this.#conflict);
        return this.save();
      });
    fill(
      this.#conflict,
      h("p.problem", t("Someone else has changed this note meanwhile:")),
      h("blockquote", theirs),
      h(
        ".actions",
        choice(t("Keep both"), () => `${theirs}\n${this.#area.value}`.trim()),
        choice(t("Keep mine"), () => this.#area.value),
        choice(t("Keep theirs"), () => theirs),
      ),
    );
  }

  /** @param {string} name */
  async #toggle(name) {
    const mark = this.#mark === name ? null : name;
    try {
      await this.#source.changeNote(this.#call, { mark, was: { mark: [this.#mark] } });
    } finally {
      this.#showMark(this.#stored.mark);
      if (!unsaved.has(keyOf(this.#call))) {
        this.#known = [(this.#area.value = this.#sent = this.#stored.text)];
      }
    }
  }

  /** @param {string | null} mark */
  #showMark(mark) {
    this.#mark = mark;
    this.#marks.forEach((element, n) => (element.ariaPressed = String(MARKS[n] === mark)));
  }
}
