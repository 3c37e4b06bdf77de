// What narrows the calls in sight, and the controls for it.

import { boundSelect, chosen } from "../shared/controls.js";
import { t } from "../shared/context.js";
import { button, h, select, setOptions } from "../shared/dom.js";
import { chip, labelled } from "../shared/labels.js";
import { state, update, watch } from "../shared/state.js";

export const PHASES = labelled(["forward", "backward", "optimizer"]);
export const FILTER_KEYS = ["step", "rank", "micro_step", "phase", "search", "show"];

const SHOWN = [
  ["", t("All calls"), {}],
  ["nonfinite", t("NaN or Inf"), { nonfinite: true }],
  ["born", t("Born here"), { status: "born" }],
  ["beyond", t("Beyond tolerance"), { status: ["born", "inherited"] }],
  ["unmatched", t("Unmatched"), { holding: ["target_only", "golden_only"] }],
  ["unchecked", t("Unchecked or unreadable"), { status: ["unchecked", "unreadable"] }],
  ["unreadable", t("Unreadable"), { holding: "unreadable" }],
];

export const isNarrowed = () => Boolean(state.search || chosen("show", SHOWN));

export function filterQuery() {
  const [, , shown] = SHOWN.find(([key]) => key === chosen("show", SHOWN));
  return { phase: state.phase, micro_step: state.micro_step, search: state.search, ...shown };
}

export const NO_FILTERS = { micro_step: null, phase: null, search: null, show: null };

/** For a list or a chart that a filter has left empty. */
export const clearFiltersButton = () =>
  Object.keys(NO_FILTERS).some((key) => state[key]) &&
  button(t("Clear the filters"), () => update(NO_FILTERS, { push: true }));

export const filterControls = (source) => [
  boundSelect("show", t("Show"), source.isComparison ? SHOWN : SHOWN.slice(0, 2)),
  boundSelect("phase", t("Phase"), [["", t("All phases")], ...PHASES]),
];

/** Step, rank and micro step. Moving keeps the selected call, and those with a cause have a sign. */
export function placeControls(source) {
  const move = async (axis, value) => {
    const there = source.snapshots.filter((one) => `${one[axis]}` === value);
    const other = axis === "step" ? "rank" : "step";
    const { step, rank } = there.find((one) => `${one[other]}` === state[other]) ?? there[0];
    await source.goTo({ step, rank, call: (await source.detail().catch(() => null))?.node.name });
  };
  const optionsOf = (axis, text) => {
    const born = new Set(source.suspects.map((suspect) => suspect[axis]));
    const numbers = [...new Set(source.snapshots.map((one) => one[axis]))].sort((a, b) => a - b);
    return numbers.map((n) => [n, `${text(n)}${born.has(n) ? " ◆" : ""}`]);
  };
  const steps = select(t("Step"), [], null, (value) => move("step", value));
  const ranks = select(t("Rank"), [], null, (value) => move("rank", value));
  const micro = select(t("Micro step"), [], null, (value) => update({ micro_step: value }));
  const draw = () => {
    setOptions(
      steps,
      optionsOf("step", (n) => t("Step {n}", { n })),
      state.step,
    );
    setOptions(
      ranks,
      optionsOf("rank", (n) => t("Rank {n}", { n })),
      state.rank,
    );
    const here = source.snapshots.find(
      ({ step, rank }) => `${step},${rank}` === `${state.step},${state.rank}`,
    );
    // One that this step lacks is listed too, or nothing would show why the list is empty.
    const numbers = new Set([...Array(here?.micro_steps ?? 0).keys()].map(String));
    if (state.micro_step) numbers.add(state.micro_step);
    const options = [...numbers].map((n) => [n, t("Micro step {n}", { n })]);
    micro.hidden = options.length < 2 && !state.micro_step;
    setOptions(micro, [["", t("All micro steps")], ...options], state.micro_step);
  };
  watch(["step", "rank", "micro_step"], draw);
  source.addEventListener("snapshots", draw);
  return h(".actions", steps, source.isJoined ? chip(t("All ranks, joined")) : ranks, micro);
}
