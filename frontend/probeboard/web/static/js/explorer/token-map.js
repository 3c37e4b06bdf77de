// @ts-check
// Layers against tokens, above each token's gap in log-probability. A click selects that call.

import { Chart, axis, colour, tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { card, h, muted } from "../shared/dom.js";
import { count, number, percent } from "../shared/format.js";
import { heatmap } from "../shared/heatmap.js";
import { label } from "../shared/labels.js";
import { Panel, empty } from "../shared/panel.js";
import { update, watch } from "../shared/state.js";
import { scrollToCalls } from "./suspects.js";

/**
 * @typedef {{ sequence: number, position: number, count: number, is_decoded: boolean, log_prob_gap: number | string | null }} Column
 * @typedef {{ rows: string[], columns: Column[], values: (number | string | null)[][], nodes: (number | null)[][] }} TokenMap
 */

/** Both charts keep this much for their labels, so that a token has one column in both. */
const leftMargin = () => Math.min(270, Math.round(innerWidth * 0.35));

/**
 * It opens by itself where the tokens have something to tell, since its charts are slow to start.
 * @param {any} source
 * @param {any} result
 */
export function tokenCard(source, result) {
  const { log_probs: gaps, suspects } = result;
  const panel = new Panel();
  const isTelling = result.layout.length > 0 || suspects.some((/** @type {any} */ one) => one.tokens.length);
  const fold = h("details.folded", { open: isTelling }, h("summary", t("Layer by token")), panel.element);
  const load = () => fold.open && panel.load(() => source.get("/tokens"), draw);
  fold.addEventListener("toggle", load);
  watch(["step", "rank"], load);
  const ofGaps =
    gaps &&
    muted(
      t("Log-probability gap over {count} tokens: mean {mean}, maximum {maximum}", {
        count: count(gaps.count),
        mean: number(gaps.mean),
        maximum: number(gaps.maximum),
      }),
    );
  const notes = result.tokens.map((/** @type {{ text: string }} */ note) => h("li", note.text));
  return card(t("Tokens"), ofGaps, notes.length > 0 && h("ul.padded", notes), fold);
}

/** @param {TokenMap} map */
function draw({ rows, columns, values, nodes }) {
  if (!rows.length) return empty(t("No tokens were compared at this step."));
  const map = heatmap(
    /** @type {any} */ ({
      title: t("Layer by token"),
      rows,
      columns: columns.map(({ sequence, position }) => `${sequence}:${position}`),
      values,
      format: percent,
      names: { x: t("Sequence:position") },
      left: leftMargin(),
      rowHeight: Math.max(14, Math.min(22, Math.floor(400 / rows.length))),
      ceiling: 1,
      describe: (/** @type {number} */ row, /** @type {number} */ column) =>
        tip(rows[row], ...placeOf(columns[column]), [label("error"), percent(values[row][column])]),
      onClick(/** @type {number} */ row, /** @type {number} */ column) {
        if (nodes[row][column] === null) return;
        update({ node: nodes[row][column] }, { push: true });
        scrollToCalls();
      },
    }),
  );
  return [map, columns.some((column) => column.log_prob_gap !== null) && gapChart(columns)];
}

/** @param {Column} column */
const placeOf = (column) => [
  [t("Sequence"), column.sequence],
  [t("Position"), column.position],
  column.count > 1 && [t("Worst of so many tokens"), column.count],
  column.is_decoded && [t("Phase"), t("decoding")],
];

/** @param {Column[]} columns */
function gapChart(columns) {
  const title = t("Log-probability gap of the next token");
  const describe = (/** @type {{ x: number }} */ { x }) =>
    tip(title, ...placeOf(columns[x]), [t("Target less golden"), number(columns[x].log_prob_gap)]);
  const chart = new Chart(title, 96, { describe }).draw(() => ({
    data: [
      {
        type: "bar",
        y: columns.map((column) => column.log_prob_gap),
        marker: { color: colour("target") },
      },
    ],
    layout: {
      margin: { l: leftMargin(), r: 8, t: 6, b: 10, pad: 3 },
      xaxis: { visible: false, range: [-0.5, columns.length - 0.5] },
      yaxis: axis({ zeroline: true, zerolinecolor: colour("muted"), nticks: 4 }),
    },
  }));
  return [h("p.hint", title), chart.element];
}
