// What the curves of a monitored run are showing. All of it is kept in the address.

import { get } from "../shared/api.js";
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

export class View {
  #listeners = [];

  /** `sides` holds the id of the target run, and perhaps of a golden one. */
  constructor(sides, suspects = []) {
    this.sides = sides;
    this.suspects = suspects;
  }

  /** With nothing chosen yet, it opens on the first suspect. */
  async open() {
    if (this.suspects.length && !state.quantity) this.goTo(this.suspects[0]);
    await this.refresh();
    let rank = state.rank;
    watch(["rank"], () => rank !== (rank = state.rank) && this.refresh());
    return this;
  }

  async refresh() {
    this.catalogue = await get(`/runs/${this.sides.target}/curves`, { rank: state.rank });
    for (const draw of this.#listeners) draw();
  }

  /** Calls `draw` now, when one of the keys changes, and when the rank does or the run grows. */
  follow(keys, draw) {
    this.#listeners.push(draw);
    watch(keys, draw);
  }

  goTo({ rank, slot, call }, options) {
    update(
      {
        rank,
        first: null,
        last: null,
        ...(slot in QUANTITIES && { quantity: slot, statistic: null, name: call }),
      },
      options,
    );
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

  get statistic() {
    return among(this.statistics, state.statistic);
  }

  get name() {
    return among(this.names, state.name);
  }

  get measure() {
    return { quantity: this.quantity, statistic: this.statistic };
  }

  get title() {
    return `${QUANTITIES[this.quantity]} · ${label(this.statistic)}`;
  }
}

const among = (choices, wanted) => (choices.includes(wanted) ? wanted : choices[0]);
