// Trend lines. The server keeps the extremes of each span of steps, so every spike is drawn.

import { CHART_HEIGHT, FLAW_AXIS, flawMarks, sideLegend, sideLine } from "../inspector/sides.js";
import { Chart, axis, colour, countingAxis, tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { card, fill, h, select } from "../shared/dom.js";
import { count, isNonfinite, number } from "../shared/format.js";
import { label } from "../shared/labels.js";
import { Panel } from "../shared/panel.js";
import { state, update } from "../shared/state.js";

const WINDOW = ["first", "last"];

/** The loss, the learning rate, or whatever else was logged. */
export function scalarCard(view) {
  const chosen = () =>
    [state.scalar, "loss", view.scalars[0]].find((name) => view.scalars.includes(name));
  return trendCard(view, ["scalar"], () => ({
    title: t("Logged"),
    query: { quantity: "scalar", name: chosen() },
    picker: select(
      t("Logged"),
      view.scalars.map((name) => [name, name]),
      chosen(),
      (scalar) => update({ scalar }),
    ),
  }));
}

export function layerCard(view) {
  return trendCard(view, ["quantity", "statistic", "name"], () => ({
    title: view.title,
    query: { ...view.measure, name: view.name },
    picker: select(
      t("Layer"),
      view.names.map((name) => [name, name || t("(root)")]),
      view.name,
      (name) => update({ name }),
    ),
  }));
}

function trendCard(view, keys, subject) {
  const [panel, heading, key, controls] = [new Panel(), h("span"), h(""), h(".actions")];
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
  view.follow([...keys, ...WINDOW], () => {
    const { title, query, picker } = subject();
    fill(heading, title);
    if (!controls.contains(document.activeElement)) fill(controls, picker);
    const draw = (loaded) => {
      trends = loaded;
      const hasFlaws = trends.some(({ values }) => values.some(isNonfinite));
      fill(key, sideLegend(sides, hasFlaws));
      return chart.draw(() => figure(view, sides, trends)).element;
    };
    panel.load(() => Promise.all(sides.map((side) => view.get(side, "trend", query))), draw);
  });
  return card(heading, [key, controls], panel.element);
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
  const shapes = view.suspects
    .slice(0, 1)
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
