// Error by module, on a log scale.

import { muted } from "./dom.js";
import { percent } from "./format.js";

const [LOWEST, HIGHEST] = [-7, 0]; // powers of ten
const COLOURS = [[0, "#f2f6fb"], [0.6, "#9dc3e6"], [0.8, "#f6b04e"], [1, "#8f1a12"]];

export async function drawHeatmap(element, { rows, columns, cells }, onCell) {
  Plotly.purge(element);
  element.replaceChildren(cells.length ? "" : muted("No calls in this phase."));
  if (!cells.length) return;
  const grid = rows.map(() => columns.map(() => null));
  for (const cell of cells) grid[cell.row][cell.column] = cell;
  const each = (describe) => grid.map((row) => row.map((cell) => cell && describe(cell)));
  const axis = (names) => ({
    tickvals: [...names.keys()],
    ticktext: names.map(plainText),
    automargin: true,
    showgrid: false,
    zeroline: false,
  });
  const heatmap = {
    type: "heatmap",
    z: each(({ error }) => (error === null ? null : exponent(Number(error)))),
    text: each(({ row, error, status }) => `${plainText(rows[row])}: ${percent(error)}, ${status}`),
    hoverinfo: "text",
    hoverongaps: false,
    zmin: LOWEST,
    zmax: HIGHEST,
    xgap: 2,
    ygap: 2,
    colorscale: COLOURS,
    colorbar: { tickvals: [-6, -4, -2, 0], ticktext: ["0.0001%", "0.01%", "1%", "100%"], thickness: 12 },
  };
  const layout = {
    height: Math.max(180, 60 + 20 * rows.length),
    margin: { t: 30, b: 10 },
    xaxis: { ...axis(columns), side: "top" },
    yaxis: { ...axis(rows), autorange: "reversed" },
  };
  await Plotly.newPlot(element, [heatmap], layout, { displayModeBar: false, responsive: true });
  element.on("plotly_click", ({ points: [{ x, y }] }) => grid[y][x] && onCell(grid[y][x]));
}

const exponent = (error) => Math.min(Math.max(Math.log10(error), LOWEST), HIGHEST);

// Plotly reads labels as markup.
const plainText = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
