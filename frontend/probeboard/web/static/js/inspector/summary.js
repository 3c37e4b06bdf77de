// Histograms, the error along an axis, the worst elements, and where the NaNs sit.

import { Chart, axis, colour, legend, tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { button, card, h, select, table } from "../shared/dom.js";
import { count, figure, number, percent, shape } from "../shared/format.js";
import { badge, label } from "../shared/labels.js";
import { empty } from "../shared/panel.js";
import { state, update } from "../shared/state.js";

export const SMALL_CHART = { height: 170, grid: { left: 58, right: 20, top: 12, bottom: 26, outerBoundsMode: "none" } };

export const sideLegend = (sides) => sides.length > 1 && legend(sides.map((side) => [side, label(side)]));

/** Target is solid and golden dashed, so that they differ by more than colour. */
export const sideLine = (side) => ({
  type: "line",
  color: colour(side),
  lineStyle: { width: 1.6, type: side === "golden" ? "dashed" : "solid" },
});

/** `show(index)` zooms the map to an element. */
export function summaryCards(summary, show) {
  const indexLink = (index) => button(shape(index), () => show(index), "link.name");
  return { histogram: histogramCard(summary), along: alongCard(summary), worst: worstCard(summary, indexLink), flaws: flawsCard(summary, indexLink) };
}

function histogramCard({ histogram: { edges, counts, sampled }, sides }) {
  const title = sampled ? t("Values (a sample)") : t("Values");
  const centre = (bin) => edges[bin] / 2 + edges[bin + 1] / 2;
  const chart = new Chart(title, SMALL_CHART.height).draw(() => ({
    grid: SMALL_CHART.grid,
    xAxis: axis({ type: "value", min: edges[0], max: edges.at(-1), splitNumber: 4, axisLabel: { showMinLabel: false, showMaxLabel: false } }),
    yAxis: axis({ type: "value", minInterval: 1, splitNumber: 3 }),
    tooltip: {
      trigger: "axis",
      formatter: ([{ dataIndex: bin }]) => tip(`${number(edges[bin])} … ${number(edges[bin + 1])}`, ...sides.map((side, n) => [label(side), count(counts[n][bin])])),
    },
    series: sides.map((side, n) => ({
      ...sideLine(side), step: "middle", symbol: "none", areaStyle: { opacity: 0.14 },
      data: counts[n].map((held, bin) => [centre(bin), held]),
    })),
  }));
  return card(title, sideLegend(sides), chart.element);
}

function alongCard({ axes, shape: lengths, sides }) {
  const [title, format] = sides.length > 1 ? [t("Error along"), percent] : [t("Typical size along"), number];
  const chart = new Chart(title, SMALL_CHART.height);
  const draw = (along) => {
    const { bins, error, nonfinite } = axes[along];
    const places = error.map((_, bin) => `${bins.start + bin * bins.width}`);
    const flawed = nonfinite.some(Boolean);
    chart.draw(() => ({
      grid: SMALL_CHART.grid,
      xAxis: axis({ type: "category", data: places }),
      yAxis: [axis({ type: "value", splitNumber: 3, format }), { type: "value", show: false, min: 0, max: 1 }],
      tooltip: {
        trigger: "axis",
        formatter: ([{ dataIndex: bin }]) => tip(places[bin], [label(sides.length > 1 ? "error" : "magnitude"), format(error[bin])], flawed && [label("nonfinite"), count(nonfinite[bin])]),
      },
      series: [
        { type: "bar", color: colour("target"), barMinWidth: 1, barCategoryGap: "15%", progressive: 0, data: error.map(Number) },
        { type: "scatter", yAxisIndex: 1, symbol: "rect", symbolSize: 6, color: colour("nan"), data: nonfinite.map((held) => (held ? 1 : null)) },
      ],
    }));
  };
  const along = state.along in axes ? Number(state.along) : mostUneven(axes);
  draw(along);
  const options = lengths.map((length, n) => [n, t("axis {axis} ({length})", { axis: n, length })]);
  const choose = (n) => {
    update({ along: n });
    draw(n);
  };
  return card(title, select(t("Axis"), options, along, choose), chart.element);
}

/** The axis on which the error is most confined is the one that tells a token from a channel. */
function mostUneven(axes) {
  const peaks = axes.map(({ error }) => {
    const finite = error.filter(Number.isFinite);
    return finite.length > 1 ? Math.max(...finite) / (finite.reduce((sum, one) => sum + one, 0) / finite.length) || 0 : -1;
  });
  return peaks.lastIndexOf(Math.max(...peaks));
}

function worstCard({ worst, sides }, indexLink) {
  const isPair = sides.length > 1;
  const title = isPair ? t("Worst elements") : t("Largest elements");
  const headings = [t("Index"), ...(isPair ? [...sides.map(label), t("difference")] : [t("value")]).map((name) => `${name}#`)];
  const rows = worst.map(({ index, values, size }) => [indexLink(index), ...(isPair ? [...values, size] : values).map((value) => figure(value))]);
  const nothing = empty(isPair ? t("Every element is equal.") : t("Every element is zero or masked."));
  return card(title, null, rows.length ? h(".scrolling.worst", table(headings, rows)) : nothing);
}

function flawsCard({ flaws, sides }, indexLink) {
  const lines = flaws.map(({ nan, plus_inf: plus, minus_inf: minus, first }, n) => {
    const held = [["NaN", nan], ["Inf", plus], ["-Inf", minus]].filter(([, total]) => total);
    const badges = held.map(([name, total]) => badge(name === "-Inf" ? "unchecked" : "nonfinite", `${count(total)} × ${name}`));
    return held.length > 0 && h("p.spread", h("strong", label(sides[n])), badges, first.length > 0 && t("first at"), first.slice(0, 8).map(indexLink));
  });
  return lines.some(Boolean) && h("section.card.padded.flaws", { "aria-label": label("nonfinite") }, lines);
}
