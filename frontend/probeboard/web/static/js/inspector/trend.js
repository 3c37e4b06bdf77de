// One value's statistics over the steps, target over golden.

import { Chart, axis, countingAxis, tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { chosen } from "../shared/controls.js";
import { card, fill, h, select } from "../shared/dom.js";
import { isNonfinite, number } from "../shared/format.js";
import { label, labelled } from "../shared/labels.js";
import { Panel } from "../shared/panel.js";
import { update } from "../shared/state.js";
import { CHART_HEIGHT, FLAW_AXIS, flawMarks, sideLegend, sideLine } from "./sides.js";

const STATISTICS = labelled(["norm", "max", "min", "mean"]);

const statistic = () => chosen("statistic", STATISTICS);

export function trendCard(source, path) {
  const [panel, controls] = [new Panel(), h(".actions")];
  const draw = (trend) => {
    const sides = ["target", "golden"].filter((side) => trend[side].length);
    const valueAt = (side, wanted) =>
      trend[side].find(({ step }) => step === wanted)?.[statistic()];
    const describe = ({ x }) =>
      tip(t("Step {n}", { n: x }), ...sides.map((side) => [label(side), number(valueAt(side, x))]));
    const chart = new Chart(t("Over steps"), CHART_HEIGHT, { describe }).draw(() =>
      figure(trend, sides),
    );
    const choose = (name) => {
      update({ statistic: name });
      chart.redraw();
    };
    const hasFlaws = sides.some((side) => trend[side].flatMap(Object.values).some(isNonfinite));
    fill(
      controls,
      sideLegend(sides, hasFlaws),
      select(t("Statistic"), STATISTICS, statistic(), choose),
    );
    return chart.element;
  };
  panel.load(() => source.get(`${path}/trend`), draw);
  return card(t("Over steps"), controls, panel.element);
}

function figure(trend, sides) {
  const points = sides.flatMap((side) => trend[side]);
  const steps = points.map(({ step }) => step);
  const lines = sides.toReversed().map((side) => ({
    x: trend[side].map(({ step }) => step),
    y: trend[side].map((point) => (isNonfinite(point[statistic()]) ? null : point[statistic()])),
    mode: trend[side].length < 60 ? "lines+markers" : "lines",
    line: sideLine(side),
    marker: side === "golden" ? { symbol: "square-open", size: 9 } : { size: 5 },
  }));
  const flawed = points.filter((point) => isNonfinite(point[statistic()])).map(({ step }) => step);
  const xaxis = countingAxis(Math.min(...steps), Math.max(...steps));
  return {
    data: [...lines, flawMarks(flawed)],
    layout: {
      xaxis,
      yaxis: axis({ nticks: 5, rangemode: "tozero" }),
      yaxis2: FLAW_AXIS,
      hovermode: "x",
    },
  };
}
