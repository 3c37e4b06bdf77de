// @ts-check
// A project's runs side by side: their verdicts and outcomes, and each module's error.

import { logScale } from "../explorer/log-scale.js";
import { shortCommit } from "../runs/actions.js";
import { Chart, axis, colour, plain, tip } from "../shared/chart.js";
import { t, url } from "../shared/context.js";
import { h } from "../shared/dom.js";
import { percent, time } from "../shared/format.js";
import { heatmap } from "../shared/heatmap.js";
import { label } from "../shared/labels.js";
import { empty } from "../shared/panel.js";

/**
 * @typedef {number | string} Figure NaN and Inf are text
 * @typedef {{ name: string, error: Figure, tolerance: Figure }} Outcome
 * @typedef {{ path: string, status: string, golden: number, golden_name: string, result: any, outcomes: Outcome[] }} Comparison
 * @typedef {{ run: number, name: string, commit: string | null, created_at: string, comparison: Comparison | null }} Entry
 * @typedef {{ project: string, golden: number | null, golden_name: string | null, items: Entry[], next_cursor: string | null, first_bad: number | null, last_good: number | null }} History
 */

const LINES = [
  ["target", "circle"],
  ["alone", "square"],
  ["golden", "triangle-up"],
  ["good", "cross"],
  ["nan", "x"],
];
/** @type {Record<string, [string, string]>} */
const VERDICT_MARKS = {
  diverged: ["born", "◆"],
  inconclusive: ["inherited", "?"],
  noise: ["good", "✓"],
  identical: ["good", "✓"],
};
const NAME_CHARS = 14;

/** Both charts keep this much for their labels, so that a run has one column in both. */
const leftMargin = () => Math.min(250, Math.round(innerWidth * 0.3));

/** @type {(entry: Entry) => string} */
const shortName = ({ name }) =>
  name.length > NAME_CHARS ? `…${name.slice(1 - NAME_CHARS)}` : name;

/** @type {(entry: Entry, name: string) => Outcome | undefined} */
const outcomeOf = (entry, name) => entry.comparison?.outcomes.find((one) => one.name === name);

/** @type {(entry: Entry) => string | undefined} */
const verdictOf = (entry) => entry.comparison?.result?.verdict;

/** @param {History} history */
export function outcomeChart({ items, first_bad: firstBad }) {
  const outcomes = items.flatMap((entry) => entry.comparison?.outcomes ?? []);
  const excess = (/** @type {Outcome} */ one) => Number(one.error) / Number(one.tolerance) || 0;
  const worstFirst = outcomes.toSorted((a, b) => excess(b) - excess(a));
  const names = [...new Set(worstFirst.map(({ name }) => name))].slice(0, LINES.length).sort();
  const points = outcomes.map(({ error, tolerance }) => ({ value: error, bound: tolerance }));
  const [scale, x] = [logScale(points, true), [...items.keys()]];
  const handlers = {
    describe: (/** @type {{ x: number }} */ point) => describeRun(items[point.x], names),
    onClick: (/** @type {{ x: number }} */ point) => {
      const { comparison, run } = items[point.x];
      location.assign(url(comparison?.path ?? `/runs/${run}`));
    },
  };
  const chart = new Chart(t("Outcomes by run"), names.length ? 250 : 70, handlers);
  chart.draw(() => {
    const lines = names.flatMap((name, place) => {
      const [color, symbol] = [colour(LINES[place][0]), LINES[place][1]];
      const levels = (/** @type {"error" | "tolerance"} */ key) =>
        items.map((entry) => {
          const outcome = outcomeOf(entry, name);
          return outcome ? scale.level(outcome[key]) : null;
        });
      const bound = { color, width: 1, dash: "dot", shape: "hvh" };
      return [
        { x, y: levels("tolerance"), mode: "lines", line: bound, hoverinfo: "skip" },
        { x, y: levels("error"), mode: "lines+markers", line: { color }, marker: { symbol } },
      ];
    });
    const marks = items.map((entry) => VERDICT_MARKS[verdictOf(entry) ?? ""] ?? ["muted", "–"]);
    const verdicts = {
      x,
      y: x.map(() => 1.16),
      mode: "text",
      text: marks.map(([, sign]) => sign),
      textfont: { size: 15, color: marks.map(([token]) => colour(token)) },
    };
    const ticks = [...(names.length ? scale.ticks(percent) : []), [1.16, t("Verdict")]];
    const room = (chart.element.clientWidth - leftMargin()) / items.length;
    const widest = Math.max(...items.map((entry) => shortName(entry).length));
    const named = x.filter((place) => place % Math.ceil((10 + 6.7 * widest) / room) === 0);
    const bad = items.findIndex(({ run }) => run === firstBad);
    const band = { type: "rect", layer: "below", yref: "paper", y0: 0, y1: 1, line: { width: 0 } };
    const layout = {
      margin: { l: leftMargin(), r: 8, t: 4, b: 26, pad: 4 },
      hovermode: "x",
      xaxis: axis({
        showgrid: false,
        range: [-0.5, items.length - 0.5],
        tickangle: 0,
        tickvals: named,
        ticktext: named.map((place) => plain(shortName(items[place]))),
      }),
      yaxis: axis({
        range: [names.length ? -0.05 : 1.06, 1.26],
        tickvals: ticks.map(([level]) => level),
        ticktext: ticks.map(([, text]) => text),
      }),
      shapes:
        bad < 0 ? [] : [{ ...band, x0: bad - 0.5, x1: bad + 0.5, fillcolor: colour("born", 0.14) }],
    };
    return { data: [...lines, verdicts], layout };
  });
  /** @type {(name: string, place: number) => HTMLElement} */
  const entry = (name, place) =>
    h("span", h("i.swatch.target", { style: { borderColor: `var(--${LINES[place][0]})` } }), name);
  const dotted = names.length > 0 && h("span", h("i.swatch.tolerance"), t("tolerance"));
  return { key: h(".legend", names.map(entry), dotted), element: chart.element };
}

/** @param {Entry} entry @param {string[]} names */
function describeRun(entry, names) {
  const figures = names.map((name) => {
    const one = outcomeOf(entry, name);
    return one && [name, `${percent(one.error)} (${t("tolerance")} ${percent(one.tolerance)})`];
  });
  const verdict = verdictOf(entry);
  return tip(
    entry.name,
    [t("Added"), time(entry.created_at)],
    entry.commit && [t("Commit"), shortCommit(entry.commit)],
    [t("Verdict"), verdict ? label(verdict) : t("Not compared")],
    ...figures,
  );
}

/**
 * @param {History} history
 * @param {{ rows: string[], columns: string[], truncated: boolean, places: number[][], values: (Figure | null)[][], statuses: string[][], nodes: number[][] }} map
 */
export function moduleMap(
  { items },
  { rows, columns, truncated, places, values, statuses, nodes },
) {
  if (!rows.length) return empty(t("There are no values to draw."));
  const at = items.map(({ run }) => columns.indexOf(`${run}`));
  /** @type {(row: number, column: number) => void} */
  const onClick = (row, column) => {
    const [step, rank] = places[at[column]];
    const place = { step, rank, node: nodes[row][at[column]] };
    location.assign(url(items[column].comparison?.path, place));
  };
  const drawn = heatmap({
    title: t("Modules by run"),
    rows,
    columns: items.map(shortName),
    values: values.map((line) => at.map((column) => line[column] ?? null)),
    left: leftMargin(),
    rowHeight: 16,
    ceiling: 1,
    format: percent,
    text: (/** @type {number} */ row, /** @type {number} */ column) =>
      statuses[row][at[column]] === "born" ? "◆" : undefined,
    describe: (/** @type {number} */ row, /** @type {number} */ column) =>
      tip(
        rows[row],
        [t("Run"), items[column].name],
        [label("error"), percent(values[row][at[column]])],
        [t("Status"), label(statuses[row][at[column]])],
      ),
    onClick,
    onBrush: null,
  });
  return [truncated && h("p.hint", t("Not all fits. These are the worst modules.")), drawn];
}
