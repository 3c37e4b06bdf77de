// Heatmaps of layers against steps, and against ranks.

import { get } from "../shared/api.js";
import { tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { boundSwitch } from "../shared/controls.js";
import { card, h, muted } from "../shared/dom.js";
import { count, isNonfinite, number, percent } from "../shared/format.js";
import { heatmap } from "../shared/heatmap.js";
import { Panel, empty } from "../shared/panel.js";
import { state, update } from "../shared/state.js";
import { ROOT } from "./view.js";

const KEYS = ["quantity", "statistic", "first", "last", "scale"];
const SCALES = [
  ["relative", t("Against its median")],
  ["absolute", t("Absolute")],
];

const span = ([first, last]) =>
  first === last
    ? t("Step {n}", { n: count(first) })
    : t("Steps {first} to {last}", { first: count(first), last: count(last) });

export function stepMapCard(view) {
  const draw = (map) =>
    layerMap(view, map, {
      title: t("Layers by step"),
      names: { x: t("Step") },
      column: span,
      ...overSteps(view, map),
    });
  const hint = muted(t("Drag to zoom. A cell shows its most unusual step."));
  return mapCard(
    view,
    t("Layers by step"),
    [hint, boundSwitch("scale", t("Scale"), SCALES)],
    KEYS,
    () => view.get("target", "steps", view.measure),
    draw,
  );
}

export function rankMapCard(view) {
  const draw = (map) =>
    layerMap(view, map, {
      title: t("Layers by rank"),
      names: { x: t("Rank") },
      column: ([rank]) => t("Rank {n}", { n: rank }),
      onClick: (row, column) =>
        update({ name: map.names[row] || ROOT, rank: map.columns[column][0] }),
    });
  return mapCard(
    view,
    t("Layers by rank"),
    muted(t("Over the steps in view")),
    KEYS,
    () => view.get("target", "ranks", view.measure),
    draw,
  );
}

/** Drawn as the share that differs, so that trouble is dark here as in every other map. */
export function agreementCard(view, path) {
  const title = t("Gradient signs that differ");
  const draw = (map) => {
    const values = map.values.map((line) =>
      line.map((share) => (share === null ? null : 1 - share)),
    );
    const describe = (row, column) =>
      tip(map.names[row], [
        span(map.columns[column]),
        t("{share} agree", { share: percent(map.values[row][column]) }),
      ]);
    return heatmap({
      ...frame(map),
      title,
      values,
      ceiling: 0.5,
      format: percent,
      names: { x: t("Step") },
      describe,
      ...overSteps(view, map),
      onClick: (row) => view.showGradient(map.names[row]),
    });
  };
  return mapCard(
    view,
    title,
    null,
    ["first", "last"],
    () => get(`${path}/agreement`, view.window),
    draw,
  );
}

function mapCard(view, title, actions, keys, fetch, draw) {
  const panel = new Panel();
  let shown, content;
  const drawIfChanged = (map) => {
    if (shown === (shown = JSON.stringify([map, state.scale]))) return content;
    const hasCells = map.names.length && map.columns.length;
    return (content = hasCells ? draw(map) : empty(t("Nothing was recorded here.")));
  };
  view.follow(keys, () => panel.load(fetch, drawIfChanged));
  return card(title, actions, h(".padded", panel.element));
}

function layerMap(view, map, { column: describeColumn, ...options }) {
  const relative = (value, row) =>
    value === null || isNonfinite(value) || !map.usual[row]
      ? value
      : Math.abs(value / map.usual[row]);
  const isRelative = state.scale !== "absolute";
  const values = isRelative
    ? map.values.map((line, row) => line.map((value) => relative(value, row)))
    : map.values;
  const describe = (row, column) =>
    tip(
      map.names[row],
      [describeColumn(map.columns[column]), number(map.values[row][column])],
      [t("median"), number(map.usual[row])],
    );
  return heatmap({
    ...frame(map),
    values,
    describe,
    ...(isRelative && { ceiling: 30, format: (value) => `${number(value)}×` }),
    ...options,
  });
}

const frame = ({ names, columns }) => ({
  rows: names.map((name) => name || t("(root)")),
  columns: columns.map(([first]) => count(first)),
  rowHeight: Math.max(2, Math.min(16, Math.floor(900 / names.length))),
});

const overSteps = (view, { names, columns }) => ({
  onClick: (row) => update({ name: names[row] || ROOT }),
  onBrush: (_, [first, last]) => view.zoom(columns[first][0], columns[last][1]),
});
