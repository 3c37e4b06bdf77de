// What narrows the calls in sight, and the controls for it.

import { boundSelect, chosen } from "../shared/controls.js";
import { t } from "../shared/context.js";
import { fill, h, select } from "../shared/dom.js";
import { chip, labelled } from "../shared/labels.js";
import { state, update, watch } from "../shared/state.js";

export const PHASES = labelled(["forward", "backward", "optimizer"]);
export const FILTER_KEYS = ["step", "rank", "micro_step", "phase", "search", "show"];

const SHOWN = [
  ["", t("All calls"), {}],
  ["nonfinite", t("NaN or Inf"), { nonfinite: true }],
  ["born", t("Born here"), { status: "born" }],
  ["beyond", t("Beyond tolerance"), { status: ["born", "inherited"] }],
  ["unmatched", t("Unmatched"), { status: ["target_only", "golden_only"] }],
  ["unchecked", t("Unchecked or unreadable"), { status: ["unchecked", "unreadable"] }],
];

export const isNarrowed = () => Boolean(state.search || chosen("show", SHOWN));

export function filterQuery() {
  const [, , shown] = SHOWN.find(([key]) => key === chosen("show", SHOWN));
  return { phase: state.phase, micro_step: state.micro_step, search: state.search, ...shown };
}

export const filterControls = (source) => [
  boundSelect("show", t("Show"), source.isComparison ? SHOWN : SHOWN.slice(0, 2)),
  boundSelect("phase", t("Phase"), [["", t("All phases")], ...PHASES]),
];

/** Step, rank and micro step. Moving keeps the selected call, and those with a cause have a sign. */
export function placeControls(source) {
  const element = h(".actions");
  const move = async (axis, value) => {
    const there = source.snapshots.filter((one) => `${one[axis]}` === value);
    const other = axis === "step" ? "rank" : "step";
    const { step, rank } = there.find((one) => `${one[other]}` === state[other]) ?? there[0];
    await source.goTo({ step, rank, call: (await source.detail().catch(() => null))?.node.name });
  };
  const selector = (axis, title, text) => {
    const born = new Set(source.suspects.map((suspect) => suspect[axis]));
    const numbers = [...new Set(source.snapshots.map((one) => one[axis]))].sort((a, b) => a - b);
    const options = numbers.map((n) => [n, `${text(n)}${born.has(n) ? " ◆" : ""}`]);
    return select(title, options, state[axis], (value) => move(axis, value));
  };
  const micro = h("span");
  const draw = () => {
    const focused = [...element.children].indexOf(document.activeElement);
    fill(
      element,
      selector("step", t("Step"), (n) => t("Step {n}", { n })),
      source.isJoined
        ? chip(t("All ranks, joined"))
        : selector("rank", t("Rank"), (n) => t("Rank {n}", { n })),
      micro,
    );
    element.children[focused]?.focus();
    const here = source.snapshots.find(
      ({ step, rank }) => `${step},${rank}` === `${state.step},${state.rank}`,
    );
    const options = Array.from({ length: here?.micro_steps ?? 0 }, (_, n) => [
      n,
      t("Micro step {n}", { n }),
    ]);
    micro.hidden = options.length < 2;
    const choose = (value) => update({ micro_step: value });
    fill(
      micro,
      select(t("Micro step"), [["", t("All micro steps")], ...options], state.micro_step, choose),
    );
  };
  watch(["step", "rank"], draw);
  source.addEventListener("snapshots", draw);
  return element;
}
