// What the curves of a monitored run are showing. All of it is kept in the address.

import { get, patiently } from "../shared/api.js";
import { t } from "../shared/context.js";
import { label } from "../shared/labels.js";
import { state, update, watch } from "../shared/state.js";

const QUANTITIES = {
  local_gradient: t("Gradient before reduction"),
  gradient: t("Gradient at the optimizer"),
  weight: t("Weight"),
  updated_weight: t("Weight after the update"),
  update: t("Update"),
  activation: t("Activation"),
  activation_gradient: t("Gradient of the activation"),
  first_moment: t("First moment"),
  second_moment: t("Second moment"),
};

export const ROOT = "(root)"; // the address cannot hold the root module's empty name

export class View {
  #listeners = [];
  #latest;

  /** `sides` holds the id of the target run, and perhaps of a golden one. */
  constructor(sides, suspects = []) {
    this.sides = sides;
    this.suspects = suspects;
  }

  /** With nothing chosen yet, it opens on the first suspect. */
  async open() {
    if (this.suspects.length && !state.quantity && !state.suspect) this.goTo(this.suspects[0]);
    await this.refresh();
    let rank = state.rank;
    watch(["rank"], () => rank !== (rank = state.rank) && this.refresh());
    return this;
  }

  async refresh() {
    const ticket = (this.#latest = Symbol());
    const path = `/runs/${this.sides.target}/curves`;
    const catalogue = await patiently(() => get(path, { rank: state.rank }));
    if (ticket !== this.#latest && this.catalogue) return;
    this.catalogue = catalogue;
    for (const draw of this.#listeners) draw();
  }

  /** Calls `draw` now, when one of the keys changes, and when the rank does or the run grows. */
  follow(keys, draw) {
    this.#listeners.push(draw);
    watch(keys, draw);
  }

  goTo(suspect, options) {
    const { rank, slot, call } = suspect;
    update(
      {
        suspect: this.suspects.findIndex((one) => isSame(one, suspect)) + 1 || null,
        rank,
        first: null,
        last: null,
        ...(slot === "scalar" && { scalar: call }),
        ...(slot in QUANTITIES && { quantity: slot, statistic: null, name: call || ROOT }),
      },
      options,
    );
  }

  /** Opens a parameter's gradient, whatever quantity is in view. */
  showGradient(name) {
    const has = (quantity) =>
      Object.values(this.catalogue.quantities[quantity] ?? {}).some((names) =>
        names.includes(name),
      );
    const quantity = ["gradient", "local_gradient"].find(has);
    if (quantity) update({ quantity, statistic: null, name }, { push: true });
  }

  /** The one that was selected last, or else the first. */
  get suspect() {
    return this.suspects[state.suspect - 1] ?? this.suspects[0];
  }

  zoom(first, last) {
    update(
      { first: Math.max(Math.floor(first), 0), last: Math.max(Math.ceil(last), 0) },
      { push: true },
    );
  }

  get(side, path, query) {
    return get(`/runs/${this.sides[side]}/curves/${path}`, { ...this.window, ...query });
  }

  get window() {
    return { rank: state.rank, first: state.first, last: state.last };
  }

  get rank() {
    return Number(state.rank ?? this.catalogue.ranks[0]);
  }

  get quantities() {
    return Object.entries(QUANTITIES).filter(([quantity]) => quantity in this.catalogue.quantities);
  }

  get statistics() {
    return Object.keys(this.catalogue.quantities[this.quantity] ?? {});
  }

  get names() {
    return this.catalogue.quantities[this.quantity]?.[this.statistic] ?? [];
  }

  get scalars() {
    return this.catalogue.quantities.scalar?.value ?? [];
  }

  get quantity() {
    return among(
      this.quantities.map(([quantity]) => quantity),
      state.quantity,
    );
  }

  /** By default it is the one that the verdict quotes, which in a comparison is the norm. */
  get statistic() {
    return among(this.statistics, state.statistic ?? (this.sides.golden && "norm"));
  }

  get name() {
    return among(this.names, state.name === ROOT ? "" : state.name);
  }

  get measure() {
    return { quantity: this.quantity, statistic: this.statistic };
  }

  get title() {
    return `${QUANTITIES[this.quantity]} · ${label(this.statistic)}`;
  }
}

export const isSame = (one, other) =>
  ["step", "rank", "slot", "call"].every((key) => one[key] === other?.[key]);

const among = (choices, wanted) => (choices.includes(wanted) ? wanted : choices[0]);
