// Sizes on a log scale. NaN, Inf, zero and no data each have a look of their own.

import { Chart, axis, colour, decades, legend, plain } from "./chart.js";
import { t } from "./context.js";
import { fill, h } from "./dom.js";
import { isNonfinite, number } from "./format.js";

const RAMP = ["heat-0", "heat-1", "heat-2", "heat-3", "heat-4"];
const OFF_SCALE = ["zero", "inf", "nan"];
const MAX_DECADES = 7;
const LABEL = { length: 42, characterWidth: 6.7 };

/**
 * `values` is by row, then column. `describe(row, column)` gives a tooltip, and `text(row, column)`
 * the lines in a cell. The scale reaches at least `ceiling`, so that small errors look small.
 * `onBrush(rows, columns)` is given the first and last of each that the user dragged out.
 */
export function heatmap({
  title,
  rows,
  columns,
  values,
  rowHeight = 18,
  ceiling = 0,
  format = number,
  names = {},
  left: givenLeft,
  describe,
  text,
  onClick,
  onBrush,
}) {
  const { least, most = 0 } = decades(values.flat());
  const highest = Math.max(most, Math.log10(ceiling));
  const lowest = Math.max(highest - MAX_DECADES, Math.min(highest - 1, least ?? 0));
  const offScale = (value) =>
    isNonfinite(value) ? (value === "NaN" ? 2 : 1) : value === 0 ? 0 : null;
  const onScale = (value) => (value && !isNonfinite(value) ? Math.log10(Math.abs(value)) : null);
  const hasRoom = columns.length <= 40 && rowHeight >= 12;
  const words = (value, row, column) =>
    [text?.(row, column) ?? (hasRoom && isNonfinite(value) ? (value === "NaN" ? "N" : "∞") : "")]
      .flat()
      .join("<br>");

  const trace = (level, tokens, zmin, zmax) => ({
    type: "heatmap",
    zmin,
    zmax,
    showscale: false,
    hoverongaps: false,
    z: values.map((line) => line.map(level)),
    colorscale: tokens.map((token, place) => [place / (tokens.length - 1), colour(token)]),
    // With neither, Plotly sets a style attribute that our policy refuses. The style sheet undoes the smoothing.
    ...(columns.length <= 64 && rowHeight >= 10 ? { xgap: 1, ygap: 1 } : { zsmooth: "fast" }),
    ...(rowHeight >= 12 && {
      text: values.map((line, row) =>
        line.map((value, column) => (level(value) === null ? "" : words(value, row, column))),
      ),
      texttemplate: "%{text}",
      textfont: { size: 10 },
    }),
  });
  const room = ((givenLeft ?? innerWidth * 0.45) - 16) / LABEL.characterWidth;
  const length = Math.floor(Math.min(LABEL.length, room));
  const labels = rows.map((name) => (name.length > length ? `…${name.slice(1 - length)}` : name));
  const longest = Math.max(...labels.map((name) => name.length));
  const left = givenLeft ?? 16 + LABEL.characterWidth * longest + (names.y ? 22 : 0);
  const margin = { l: left, r: 8, t: 2, b: 4, pad: 3 };
  // Outside the chart, so that they stay in sight while a tall one is scrolled.
  const heads = h(".column-heads", { style: { margin: `0 ${margin.r}px 0 ${left}px` } });
  const handlers = {
    describe: ({ x, y }) => describe(y, x),
    onClick: ({ x, y }) => onClick?.(y, x),
    onZoom: onBrush && (({ x, y }) => onBrush(cellsIn(y, rows.length), cellsIn(x, columns.length))),
  };
  const chart = new Chart(title, margin.t + margin.b + rows.length * rowHeight, handlers);
  chart.draw(() => {
    const columnWidth = (chart.element.clientWidth - left) / columns.length;
    const tickfont = { family: getComputedStyle(document.body).getPropertyValue("--mono") };
    const widest = Math.max(...columns.map((name) => name.length));
    const head = (place) =>
      h("span", { style: { left: `${(100 * (place + 0.5)) / columns.length}%` } }, columns[place]);
    fill(heads, ticksOf(columns, (10 + LABEL.characterWidth * widest) / columnWidth).map(head));
    const xaxis = { visible: false, range: [-0.5, columns.length - 0.5] };
    const yaxis = labelledAxis(labels, names.y, 14 / rowHeight, {
      range: [rows.length - 0.5, -0.5],
      tickfont,
    });
    return {
      data: [trace(onScale, RAMP, lowest, highest), trace(offScale, OFF_SCALE, 0, 2)],
      layout: { margin, xaxis, yaxis },
    };
  });
  const cells = new Set(values.flat());
  if (cells.has(null)) {
    chart.element.classList.add("holed");
    Object.assign(chart.element.style, {
      backgroundPosition: `${margin.l}px ${margin.t}px`,
      backgroundSize: `calc(100% - ${margin.l + margin.r}px) ${rows.length * rowHeight}px`,
    });
  }
  const key = legend([
    cells.has("NaN") && ["nan", "NaN"],
    (cells.has("Infinity") || cells.has("-Infinity")) && ["inf", "Inf"],
    cells.has(0) && ["zero", "0"],
    cells.has(null) && ["none", t("no data")],
  ]);
  key.prepend(h("span", format(10 ** lowest), h("i.ramp"), format(10 ** highest)));
  const axisName =
    names.x && h("span.axis-name", { style: { width: `${left}px` } }, `${names.x} →`);
  return h(".heatmap", h(".heading", key, axisName, heads), chart.element);
}

/** A label takes the room of so many cells. */
function ticksOf(labels, room) {
  const every = [1, 2, 5, 10, 20, 50].find((round) => round >= room) ?? Math.ceil(room);
  const anchor = Math.max(labels.indexOf("0"), 0);
  return [...labels.keys()].filter((place) => (place - anchor) % every === 0);
}

function labelledAxis(labels, name, room, options) {
  const tickvals = ticksOf(labels, room);
  const ticktext = tickvals.map((place) => plain(labels[place]));
  const title = { text: name, standoff: 6, font: { size: 11 } };
  return axis({
    showgrid: false,
    ticks: "",
    tickvals,
    ticktext,
    title,
    range: [-0.5, labels.length - 0.5],
    ...options,
  });
}

const cellsIn = (range, total) =>
  range.map((edge) => Math.max(0, Math.min(Math.round(edge), total - 1))).sort((a, b) => a - b);
