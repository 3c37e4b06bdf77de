// Histograms, the error along an axis, the worst elements, and where the NaNs sit.

import { Chart, axis, colour, countingAxis, tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { button, card, h, select, table } from "../shared/dom.js";
import { count, figure, number, percent, shape } from "../shared/format.js";
import { badge, label } from "../shared/labels.js";
import { empty } from "../shared/panel.js";
import { state, update } from "../shared/state.js";
import { CHART_HEIGHT, FLAW_AXIS, flawMarks, sideLegend, sideLine } from "./sides.js";

/** `show(index)` zooms the map to an element. */
export function summaryCards(summary, show) {
  const indexLink = (index) =>
    button(shape(index.slice(summary.added_axes)), () => show(index), "link.name");
  return {
    histogram: histogramCard(summary),
    along: alongCard(summary),
    worst: worstCard(summary, indexLink),
    flaws: flawsCard(summary, indexLink),
  };
}

function histogramCard({ histogram: { edges, counts, sampled }, sides }) {
  const title = sampled ? t("Values (a sample)") : t("Values");
  const centres = edges.slice(1).map((edge, bin) => edges[bin] / 2 + edge / 2);
  const describe = ({ pointIndex: bin }) =>
    tip(
      `${number(edges[bin])} … ${number(edges[bin + 1])}`,
      ...sides.map((side, n) => [label(side), count(counts[n][bin])]),
    );
  const chart = new Chart(title, CHART_HEIGHT, { describe }).draw(() => ({
    data: sides.map((side, n) => ({
      x: centres,
      y: counts[n],
      mode: "lines",
      line: sideLine(side, "hvh"),
      fill: "tozeroy",
      fillcolor: colour(side, 0.12),
    })),
    layout: { xaxis: axis({ nticks: 6 }), yaxis: axis({ nticks: 5 }), hovermode: "x" },
  }));
  return card(title, sideLegend(sides), chart.element);
}

function alongCard({ axes, shape: lengths, sides, added_axes: added }) {
  const [title, format] =
    sides.length > 1 ? [t("Error along"), percent] : [t("Typical size along"), number];
  let along = state.along in axes ? Number(state.along) : mostUneven(axes);
  const describe = ({ x, pointIndex: bin }) => {
    const { error, nonfinite } = axes[along];
    return tip(
      `${x}`,
      [label(sides.length > 1 ? "error" : "magnitude"), format(error[bin])],
      nonfinite[bin] > 0 && [label("nonfinite"), count(nonfinite[bin])],
    );
  };
  const chart = new Chart(title, CHART_HEIGHT, { describe }).draw(() => {
    const { bins, error, nonfinite } = axes[along];
    const [x, y, color] = [
      error.map((_, bin) => bin * bins.width),
      error.map(Number),
      colour("target"),
    ];
    // A bar thinner than a pixel can vanish, and it may be the one bad channel.
    const sizes =
      x.length <= 128
        ? { type: "bar", marker: { color } }
        : { mode: "lines", fill: "tozeroy", line: { width: 1, color } };
    const yaxis = axis({
      nticks: 5,
      rangemode: "tozero",
      tickformat: sides.length > 1 ? ".3~p" : ".3~g",
    });
    return {
      data: [{ x, y, ...sizes }, flawMarks(x.filter((_, bin) => nonfinite[bin]))],
      layout: { xaxis: countingAxis(0, x.at(-1)), yaxis, yaxis2: FLAW_AXIS, hovermode: "x" },
    };
  });
  const options = lengths.map((length, n) => [n, t("axis {axis} ({length})", { axis: n, length })]);
  const choose = (n) => {
    along = Number(n);
    update({ along });
    chart.redraw();
  };
  const chosen = added
    ? h("span.muted", t("axis {axis}", { axis: 0 }))
    : select(t("Axis"), options, along, choose);
  return card(title, chosen, chart.element);
}

/** The axis on which the error is most confined is the one that tells a token from a channel. */
function mostUneven(axes) {
  const peaks = axes.map(({ error }) => {
    const finite = error.filter(Number.isFinite);
    return finite.length > 1
      ? Math.max(...finite) / (finite.reduce((sum, one) => sum + one, 0) / finite.length) || 0
      : -1;
  });
  return peaks.lastIndexOf(Math.max(...peaks));
}

function worstCard({ worst, sides }, indexLink) {
  const isPair = sides.length > 1;
  const title = isPair ? t("Worst elements") : t("Largest elements");
  const headings = [
    t("Index"),
    ...(isPair ? [...sides.map(label), t("difference")] : [t("value")]).map((name) => `${name}#`),
  ];
  const rows = worst.map(({ index, values, size }) => [
    indexLink(index),
    ...(isPair ? [...values, size] : values).map((value) => figure(value)),
  ]);
  const nothing = empty(
    isPair ? t("Every element is equal.") : t("Every element is zero or masked."),
  );
  return card(title, null, rows.length ? h(".scrolling.worst", table(headings, rows)) : nothing);
}

function flawsCard({ flaws, sides }, indexLink) {
  const lines = flaws.map(({ nan, plus_inf: plus, minus_inf: minus, first }, n) => {
    const held = [
      ["NaN", nan],
      ["Inf", plus],
      ["-Inf", minus],
    ].filter(([, total]) => total);
    const badges = held.map(([name, total]) =>
      badge(name === "-Inf" ? "unchecked" : "nonfinite", `${count(total)} × ${name}`),
    );
    return (
      held.length > 0 &&
      h(
        "p.spread",
        h("strong", label(sides[n])),
        badges,
        first.length > 0 && t("first at"),
        first.slice(0, 8).map(indexLink),
      )
    );
  });
  return (
    lines.some(Boolean) &&
    h("section.card.padded.flaws", { "aria-label": label("nonfinite") }, lines)
  );
}
