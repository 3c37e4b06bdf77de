// The run or comparison that a page browses, at the step, rank and call that the address names.

import { everyItem, get, request } from "../shared/api.js";
import { t } from "../shared/context.js";
import { toast } from "../shared/dom.js";
import { state, update, watch } from "../shared/state.js";

/** Ranks that were joined have one sheet for each step, as rank 0. */
const onSheet = (site) => (site.joined_call ? { ...site, rank: 0, call: site.joined_call } : site);

export class Source extends EventTarget {
  #detail = {};
  #notes = new Map();
  isJoined = false; // whether each sheet holds all the ranks of its step

  isOperatorCheck = false;
  isCheckpoint = false;

  /** `runs` has the id of the `target`, and in a comparison that of the `golden` run. */
  constructor(path, runs, suspects = []) {
    super();
    Object.assign(this, { path, runs, suspects, isComparison: "golden" in runs });
  }

  /** Settles where the page starts: the address's own place, or else the first suspect. */
  async open() {
    const starting = this.#selectFirst().catch(() => null); // the panels say why, if it fails
    await Promise.all([this.refreshSnapshots(), this.#loadNotes(), starting]);
    const fitting = () =>
      this.snapshots.find(
        ({ step, rank }) => [state.step ?? step, state.rank ?? rank].join() === [step, rank].join(),
      );
    if (this.snapshots.length && !fitting()) {
      toast(t("The address names a step or rank that is not there."), "problem");
      update({ step: null, rank: null, node: null, call: null, row: null });
      await this.#selectFirst();
    }
    update({ step: fitting()?.step, rank: fitting()?.rank });
    return this;
  }

  async refreshSnapshots() {
    this.snapshots = await everyItem(`${this.path}/snapshots`);
    this.dispatchEvent(new Event("snapshots"));
  }

  get at() {
    return { step: state.step, rank: state.rank };
  }

  get(path, query) {
    return get(`${this.path}${path}`, { ...this.at, ...query });
  }

  /** The selected call, fetched once however many parts of the page ask. */
  detail() {
    const key = [state.step, state.rank, state.node].join();
    if (key !== this.#detail.key) {
      const answer = state.node ? this.get(`/nodes/${state.node}`) : Promise.resolve(null);
      answer.catch(() => (this.#detail = {}));
      this.#detail = { key, answer };
    }
    return this.#detail.answer;
  }

  /** Whether a suspect, or any other site, is the call of that name on this sheet. */
  isAt(site, name) {
    const { step, rank, call } = onSheet(site);
    return [step, rank, call].join() === [state.step, state.rank, name].join();
  }

  /** Whenever the selection moves, `draw` is given a test of whether a site is that call, and the call. */
  watchCall(draw) {
    watch(["step", "rank", "node"], async () => {
      const asked = this.detail();
      const node = (await asked.catch(() => null))?.node;
      if (asked === this.#detail.answer) draw((site) => this.isAt(site, node?.name), node);
    });
  }

  /** Selects a call by its name. Both sides may have one of that name, and a suspect comes first. */
  async goTo(site, options) {
    const { step, rank, call } = onSheet(site);
    const found =
      call &&
      (await this.get("/nodes", { step, rank, name: call, sort: "status", limit: 1 })).items[0];
    // A click on a call outranks a filter that would hide it.
    const hides = (key) => options?.push && found && state[key] !== `${found[key]}`;
    const hiding = ["phase", "micro_step"].filter(hides);
    const cleared = Object.fromEntries(["call", "from", "to", ...hiding].map((key) => [key, null]));
    update({ step, rank, node: found?.index, ...cleared }, options);
  }

  /** Selects a suspect, and opens the value that it names in the inspector. */
  async inspect(suspect) {
    await this.goTo(suspect);
    const rows =
      (await this.detail())?.rows.filter((row) => (row.target ?? row.golden).kind === "tensor") ??
      [];
    const slot = suspect.slot?.replace(suspect.call, () => onSheet(suspect).call);
    const row = rows.find(({ target }) => target?.name === slot) ?? rows.at(-1);
    update({ row: row?.position }, { push: true });
  }

  /** `call` is one side's record: its run, step, rank and name. */
  noteOn(call) {
    return this.#notes.get([call.run, call.step, call.rank, call.name].join());
  }

  /** The notes are read again if it is refused too, since a colleague's change is the usual cause. */
  async changeNote({ run, step, rank, name }, change, keepalive = false) {
    const json = { step, rank, call: name, ...change };
    try {
      await request("PATCH", `/runs/${run}/notes`, { json, keepalive });
    } finally {
      await this.#loadNotes();
      this.dispatchEvent(new Event("notes"));
    }
  }

  /** With no suspect to start from, it is the largest error or weight, or a run's first call. */
  async #selectFirst() {
    if (state.call) await this.goTo(state);
    else if (!state.node) {
      const isInView = (site) =>
        ["step", "rank"].every((key) => `${site[key]}` === (state[key] ?? `${site[key]}`));
      const first = this.suspects.find((suspect) => isInView(onSheet(suspect)));
      if (first) await this.goTo(first);
    }
    if (state.node) return;
    const query = {
      sort: this.isComparison ? "error" : this.isCheckpoint ? "magnitude" : "position",
      limit: 1,
    };
    update({ node: (await this.get("/nodes", query)).items[0]?.index });
  }

  async #loadNotes() {
    const ofRun = async (run) =>
      (await everyItem(`/runs/${run}/notes`)).map((note) => [
        [run, note.step, note.rank, note.call].join(),
        note,
      ]);
    this.#notes = new Map((await Promise.all(Object.values(this.runs).map(ofRun))).flat());
  }
}
