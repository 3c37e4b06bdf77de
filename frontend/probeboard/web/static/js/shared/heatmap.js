// Sizes on a log scale. NaN, Inf and no data each have a look of their own.

import { Chart, axis, brush, colour, decades, legend } from "./chart.js";
import { t } from "./context.js";
import { h } from "./dom.js";
import { isNonfinite, number } from "./format.js";

const STOPS = ["heat-0", "heat-1", "heat-2", "heat-3", "heat-4"];
const MAX_DECADES = 7;
const MONO_WIDTH = 6.7; // of a character of a label

/**
 * `values` is by row, then column. `describe(row, column)` gives a tooltip, and `text(row, column)`
 * what a cell says. The scale reaches at least `ceiling`, so that small errors look small.
 */
export function heatmap({ title, rows, columns, values, rowHeight = 18, ceiling = 0, format = number, names = {}, describe, text, onClick, onBrush }) {
  const scale = logScale(values.flat(), ceiling);
  const margin = Math.min(300, 14 + MONO_WIDTH * Math.max(...rows.map((row) => row.length))) + (names.y ? 20 : 0);
  const top = names.x ? 40 : 24;
  const events = {
    click: ({ value: [column, row] }) => onClick?.(row, column),
    brushEnd: ({ areas: [area] }) => area && onBrush(...area.coordRange.toReversed()),
  };
  const cells = () =>
    values.flatMap((line, row) =>
      line.flatMap((value, column) => {
        if (value === null) return [];
        const [fill, ink] = isNonfinite(value) ? [colour(value === "NaN" ? "nan" : "inf"), colour("surface")] : scale.colours(value);
        const words = text?.(row, column) ?? (isNonfinite(value) && columns.length <= 40 && rowHeight >= 12 ? { NaN: "N" }[value] ?? "∞" : "");
        return [{ value: [column, row, 0], itemStyle: { color: fill }, label: { show: Boolean(words), color: ink, formatter: () => words } }];
      }),
    );
  const isDense = columns.length > 64 || rowHeight < 10;
  const mono = { fontFamily: getComputedStyle(document.body).getPropertyValue("--mono") };
  const chart = new Chart(title, top + 4 + rows.length * rowHeight, events).draw(() => ({
    grid: { left: margin, right: 8, top, bottom: 4, outerBoundsMode: "none" },
    xAxis: axis({ type: "category", data: columns, position: "top", name: names.x, nameLocation: "middle", nameGap: 24 }),
    yAxis: axis({
      type: "category", data: rows, inverse: true, name: names.y, nameLocation: "middle", nameGap: margin - 16,
      axisLabel: { ...mono, formatter: (name) => (name.length > 42 ? `…${name.slice(-41)}` : name) },
    }),
    tooltip: { formatter: ({ value: [column, row] }) => describe(row, column) },
    series: {
      type: "heatmap", data: cells(), progressive: 0, label: { fontSize: 10, lineHeight: 11 },
      itemStyle: { borderColor: colour("surface"), borderWidth: isDense ? 0 : 1 },
      emphasis: { itemStyle: { borderColor: colour("text"), borderWidth: 1 } },
    },
    ...(onBrush && brush("rect")),
  }));
  const key = legend([["nan", "NaN"], ["inf", "Inf"], ["zero", "0"], values.flat().includes(null) && ["none", t("no data")]]);
  key.prepend(h("span", format(10 ** scale.lowest), h("i.ramp"), format(10 ** scale.highest)));
  return h(".heatmap", key, chart.element);
}

function logScale(values, ceiling) {
  const { least, most = 0 } = decades(values);
  const highest = Math.max(most, Math.log10(ceiling));
  const lowest = Math.max(highest - MAX_DECADES, Math.min(highest - 1, least ?? 0));
  const channels = (name) => colour(name).match(/[\d.]+/g).map(Number);
  return {
    lowest,
    highest,
    /** A cell's fill, and an ink that can be read on it. */
    colours(value) {
      if (!value) return [colour("zero"), colour("muted")];
      const share = Math.max(0, (Math.log10(Math.abs(value)) - lowest) / (highest - lowest));
      const at = Math.min(share * (STOPS.length - 1), STOPS.length - 1.001);
      const [from, to] = STOPS.slice(Math.floor(at)).map(channels);
      const [red, green, blue] = from.map((start, n) => Math.round(start + (to[n] - start) * (at % 1)));
      return [`rgb(${red}, ${green}, ${blue})`, 0.3 * red + 0.59 * green + 0.11 * blue > 140 ? "#10151f" : "#fff"];
    },
  };
}
