// Trend lines. The server keeps the extremes of each span of steps, so every spike is drawn.

import { CHART_HEIGHT, FLAW_AXIS, flawMarks, sideLegend, sideLine } from "../inspector/sides.js";
import { Chart, axis, colour, countingAxis, tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { card, fill, h, select, setOptions } from "../shared/dom.js";
import { count, isNonfinite, number } from "../shared/format.js";
import { label } from "../shared/labels.js";
import { Panel } from "../shared/panel.js";
import { state, update } from "../shared/state.js";
import { ROOT } from "./view.js";

const WINDOW = ["first", "last"];

/** The loss, the learning rate, or whatever else was logged. */
export function scalarCard(view) {
  const chosen = () =>
    [state.scalar, "loss", view.scalars[0]].find((name) => view.scalars.includes(name));
  const picker = select(t("Logged"), [], null, (scalar) => update({ scalar }));
  return trendCard(view, ["scalar"], picker, () => ({
    title: t("Logged"),
    query: { quantity: "scalar", name: chosen() },
    options: view.scalars.map((name) => [name, name]),
  }));
}

export function layerCard(view) {
  const picker = select(t("Layer"), [], null, (name) => update({ name: name || ROOT }));
  return trendCard(view, ["quantity", "statistic", "name"], picker, () => ({
    title: view.title,
    query: { ...view.measure, name: view.name },
    options: view.names.map((name) => [name, name || t("(root)")]),
  }));
}

function trendCard(view, keys, picker, subject) {
  const [panel, heading, key] = [new Panel(), h("span"), h("")];
  const sides = Object.keys(view.sides);
  let trends;
  const describe = ({ x }) => {
    const valueOf = ({ steps, values }) => number(values[steps.indexOf(x)]);
    return tip(
      t("Step {n}", { n: count(x) }),
      ...sides.map((side, place) => [
        sides.length > 1 ? label(side) : t("value"),
        valueOf(trends[place]),
      ]),
    );
  };
  const chart = new Chart(t("Over steps"), CHART_HEIGHT, {
    describe,
    onZoom: ({ x }) => view.zoom(...x),
  });
  view.follow([...keys, ...WINDOW, "suspect"], () => {
    const { title, query, options } = subject();
    fill(heading, title);
    setOptions(picker, options, query.name);
    const draw = (loaded) => {
      trends = loaded;
      const hasFlaws = trends.some(({ values }) => values.some(isNonfinite));
      fill(key, sideLegend(sides, hasFlaws));
      return chart.draw(() => figure(view, sides, trends)).element;
    };
    panel.load(() => Promise.all(sides.map((side) => view.get(side, "trend", query))), draw);
  });
  return card(heading, [key, picker], panel.element);
}

function figure(view, sides, trends) {
  const lines = trends.map(({ steps, values }, place) => ({
    x: steps,
    y: values.map((value) => (isNonfinite(value) ? null : value)),
    mode: steps.length < 60 ? "lines+markers" : "lines",
    line: sideLine(sides[place]),
    marker: sides[place] === "golden" ? { symbol: "square-open", size: 8 } : { size: 4 },
  }));
  const flawed = trends.flatMap(({ steps, values }) =>
    steps.filter((_, place) => isNonfinite(values[place])),
  );
  const finite = lines.flatMap(({ y }) => y).filter((value) => value !== null);
  const isLog = Math.min(...finite) > 0 && Math.max(...finite) > 30 * Math.min(...finite);
  const { first_step: first, last_step: last } = view.catalogue;
  const line = { color: colour("muted"), width: 1, dash: "dash" };
  const shapes = [view.suspect]
    .filter(Boolean)
    .map(({ step }) => ({ type: "line", x0: step, x1: step, yref: "paper", y0: 0, y1: 1, line }));
  const layout = {
    xaxis: countingAxis(Number(state.first ?? first), Number(state.last ?? last)),
    yaxis: axis({
      nticks: 5,
      fixedrange: true,
      type: isLog ? "log" : "linear",
      ...(isLog && { minorloglabels: "none" }),
    }),
    yaxis2: { ...FLAW_AXIS, fixedrange: true },
    hovermode: "x",
    shapes,
  };
  return { data: [...lines.toReversed(), flawMarks(flawed)], layout };
}
