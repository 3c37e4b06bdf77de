// Modules against layers, steps or ranks. A click selects the worst call of a cell.

import { tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { boundSelect, chosen } from "../shared/controls.js";
import { captioned, h, select } from "../shared/dom.js";
import { number, percent } from "../shared/format.js";
import { heatmap } from "../shared/heatmap.js";
import { label, labelled } from "../shared/labels.js";
import { Panel, empty } from "../shared/panel.js";
import { state, update, watch } from "../shared/state.js";
import { PHASES } from "./filters.js";

const AXES = [
  ["layer", t("Layer")],
  ["step", t("Step")],
  ["rank", t("Rank")],
];

export function moduleHeatmap(source) {
  const measures = labelled(
    ["error", "magnitude", "norm", "max", "min", "mean"].slice(source.isComparison ? 0 : 1),
  );
  const panel = new Panel(".scrolling");
  Object.assign(panel.element, { tabIndex: 0, role: "group", ariaLabel: t("Heatmap") });
  const phases = select(t("Phase"), PHASES, null, (phase) => update({ phase }));
  let shown;
  // Until a phase is chosen, it is that of the selected call.
  watch(["view", "step", "rank", "axis", "measure", "phase", "node"], async () => {
    if (state.view !== "heatmap") return;
    const [asked, axis] = [source.detail(), chosen("axis", AXES)];
    const selected = state.phase ? null : (await asked.catch(() => null))?.node;
    if (selected && `${selected.index}` !== state.node) return;
    const phase = (phases.value = selected?.phase ?? chosen("phase", PHASES));
    const query = { axis, measure: chosen("measure", measures), phase };
    if (shown === (shown = JSON.stringify({ ...query, ...source.at, [axis]: null }))) return;
    panel.load(
      () => source.get("/heatmap", query),
      (map) => draw(map, query),
    );
  });
  const controls = [
    boundSelect("axis", t("Columns"), source.isJoined ? AXES.slice(0, -1) : AXES),
    boundSelect("measure", t("Colour"), measures),
    phases,
  ].map(captioned);
  return { controls, element: panel.element };
}

function draw({ rows, columns, values, statuses, nodes, truncated }, { axis, measure }) {
  if (!values.flat().some((value) => value !== null))
    return empty(t("There are no values to draw."));
  const format = measure === "error" ? percent : number;
  const [, axisName] = AXES.find(([key]) => key === axis);
  const map = heatmap({
    title: t("Heatmap"),
    rows,
    columns,
    values,
    format,
    names: { x: axisName },
    rowHeight: Math.max(16, Math.min(26, Math.floor(440 / rows.length))),
    ceiling: measure === "error" ? 1 : 0,
    text: (row, column) => (statuses[row][column] === "born" ? "◆" : undefined),
    describe: (row, column) =>
      tip(
        rows[row],
        [axisName, columns[column]],
        [label(measure), format(values[row][column])],
        measure === "error" && [t("Status"), label(statuses[row][column])],
      ),
    onClick: (row, column) =>
      update({ node: nodes[row][column], ...(axis !== "layer" && { [axis]: columns[column] }) }),
  });
  return [
    truncated &&
      h(
        "p.hint",
        t(
          "Not all fits. These are the worst modules and layers, and the steps or ranks nearest the chosen one.",
        ),
      ),
    map,
  ];
}
