// One value's statistics over the steps, target over golden.

import { Chart, axis, colour, tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { card, fill, h, select } from "../shared/dom.js";
import { isNonfinite, number } from "../shared/format.js";
import { label, labelled } from "../shared/labels.js";
import { Panel } from "../shared/panel.js";
import { state, update } from "../shared/state.js";
import { SMALL_CHART, sideLegend, sideLine } from "./summary.js";

const STATISTICS = ["norm", "max", "min", "mean"];

export function trendCard(source, path) {
  const [panel, controls] = [new Panel(), h(".actions")];
  const chart = new Chart(t("Over steps"), SMALL_CHART.height);
  panel.load(
    () => source.get(`${path}/trend`),
    (trend) => {
      const sides = ["target", "golden"].filter((side) => trend[side].length);
      const statistic = () => (STATISTICS.includes(state.statistic) ? state.statistic : STATISTICS[0]);
      const choose = (name) => {
        update({ statistic: name });
        chart.redraw();
      };
      fill(controls, sideLegend(sides), select(t("Statistic"), labelled(STATISTICS), statistic(), choose));
      return chart.draw(() => options(trend, sides, statistic())).element;
    },
  );
  return card(t("Over steps"), controls, panel.element);
}

function options(trend, sides, statistic) {
  const steps = [...new Set(sides.flatMap((side) => trend[side].map(({ step }) => step)))].sort((a, b) => a - b);
  const values = sides.map((side) => {
    const byStep = new Map(trend[side].map((point) => [point.step, point[statistic]]));
    return steps.map((step) => byStep.get(step) ?? null);
  });
  const lines = sides.map((side, n) => ({
    ...sideLine(side),
    symbol: side === "golden" ? "emptyRect" : "circle",
    symbolSize: side === "golden" ? 9 : 6,
    showSymbol: steps.length < 60,
    z: 4 - n,
    data: values[n].map((value) => (isNonfinite(value) ? null : value)),
  }));
  const flaws = steps.map((_, place) => (values.some((side) => isNonfinite(side[place])) ? 1 : null));
  return {
    grid: SMALL_CHART.grid,
    xAxis: axis({ type: "category", data: steps }),
    yAxis: [axis({ type: "value", splitNumber: 3 }), { type: "value", show: false, min: 0, max: 1 }],
    tooltip: {
      trigger: "axis",
      formatter: ([{ dataIndex: place }]) => tip(t("Step {n}", { n: steps[place] }), ...sides.map((side, n) => [label(side), number(values[n][place])])),
    },
    series: [...lines, { type: "scatter", yAxisIndex: 1, symbol: "rect", symbolSize: 8, color: colour("nan"), data: flaws }],
  };
}
