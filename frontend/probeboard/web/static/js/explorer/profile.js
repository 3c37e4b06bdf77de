// A figure along the order of execution, on a log axis, against the bound it should stay under.

import { Chart, axis, colour, countingAxis, decades, legend, tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { button, card, debounced, fill, h } from "../shared/dom.js";
import { isNonfinite, number, percent } from "../shared/format.js";
import { label, moduleName } from "../shared/labels.js";
import { Panel, empty } from "../shared/panel.js";
import { state, update, watch } from "../shared/state.js";

const MAX_DECADES = 10;
const LOOKS = {
  plain: { symbol: "circle", size: 5 },
  inherited: { symbol: "triangle-up", size: 6 },
  nonfinite: { symbol: "square", size: 5 },
  born: { symbol: "diamond", size: 12 },
};

/** The error of a comparison, or the magnitudes of a run. */
export function profileCard(source, { height = 156 } = {}) {
  const { isComparison } = source;
  const [title, measure, bound, format] = isComparison
    ? [t("Error along execution"), label("error"), t("what rounding explains"), percent]
    : [t("Largest output along execution"), label("magnitude"), t("the dtype's maximum"), number];
  const chart = new Chart(title, height, {
    describe: ({ customdata: point }) =>
      tip(
        moduleName(point),
        [t("Call"), point.name],
        [measure, format(point.value)],
        [bound, format(point.bound)],
      ),
    onClick: ({ x }) => update({ node: x }),
    onZoom: ({ x: [from, to] }) =>
      update({ from: Math.max(0, Math.floor(from)), to: Math.ceil(to) }, { push: true }),
  });
  const [panel, hint] = [new Panel(), h("span.legend")];
  panel.element.style.minHeight = `${height}px`;

  watch(["step", "rank", "micro_step", "phase", "from", "to"], () => {
    const stretch = {
      after: state.from && state.from - 1,
      before: state.to && Number(state.to) + 1,
    };
    fill(
      hint,
      state.to
        ? button(t("Reset zoom"), () => update({ from: null, to: null }), "link")
        : t("Drag to zoom"),
    );
    panel.load(
      () =>
        source.get("/profile", { micro_step: state.micro_step, phase: state.phase, ...stretch }),
      ({ points }) =>
        points.length
          ? chart.draw(() => figure(source, points, format)).element
          : empty(t("There are no values to draw.")),
    );
  });
  watch(
    ["node"],
    debounced(() => chart.redraw(), 100),
  ); // so that a held arrow key does not wait for it

  const key = isComparison
    ? [
        ["born", label("born")],
        ["inherited", label("inherited")],
        ["plain", t("within rounding")],
        ["band", bound],
      ]
    : [
        source.suspects.length > 0 && ["born", label("born")],
        ["nonfinite", label("nonfinite")],
        ["limit", bound],
      ];
  return card(title, [legend(key), hint], panel.element);
}

function figure({ isComparison, suspects }, points, format) {
  const { clamp, top, yaxis } = logAxis(points, isComparison, format);
  const births = suspects
    .filter(({ step, rank }) => `${step},${rank}` === `${state.step},${state.rank}`)
    .map(({ call }) => call);
  const lookOf = ({ status, value, name }) => {
    if (isComparison) return status in LOOKS ? status : "plain";
    if (births.includes(name)) return "born";
    return isNonfinite(value) ? "nonfinite" : "plain";
  };
  const trace = (chosen, field) => ({
    x: chosen.map(({ node }) => node),
    y: chosen.map((point) => clamp(point[field])),
    customdata: chosen,
  });
  const dots = Object.entries(LOOKS).map(([look, shape]) => ({
    ...trace(
      points.filter((point) => lookOf(point) === look),
      "value",
    ),
    mode: "markers",
    marker: {
      ...shape,
      color: colour(`dot-${look}`, look === "born" ? 1 : 0.8),
      line: { color: colour("surface"), width: look === "born" ? 1.5 : 0 },
    },
  }));
  const bound = trace(
    points.filter((point) => typeof point.bound === "number" && point.bound <= 10 ** top),
    "bound",
  );
  const line = { mode: "lines", hoverinfo: "skip" };
  const bounds = isComparison
    ? [
        { ...line, x: bound.x, y: bound.x.map(() => clamp(0)), line: { width: 0 } },
        {
          ...line,
          ...bound,
          line: { width: 0, shape: "hvh" },
          fill: "tonexty",
          fillcolor: colour("band"),
        },
      ]
    : [
        {
          ...line,
          ...bound,
          line: { width: 1.5, dash: "dash", shape: "hvh", color: colour("born") },
        },
      ];
  const [first, last] = [points[0].node, points.at(-1).node];
  const xaxis = countingAxis(first - (last - first) / 150, last + (last - first) / 150);
  return {
    data: [...bounds, ...dots],
    layout: { xaxis, yaxis, margin: { l: 66, r: 14, t: 16, b: 22, pad: 3 }, ...markers(points) },
  };
}

/** In powers of ten. Zero sits on the lowest line, and NaN and Inf on a line above all numbers. */
function logAxis(points, isComparison, format) {
  const values = points.map(({ value }) => value);
  const nonfinite = values.some(isNonfinite);
  const sizes = decades(values);
  // A float32 limit of 3e38 would flatten everything else, so a limit is drawn only when in reach.
  const bounds = decades(
    points
      .map(({ bound }) => bound)
      .filter((bound) => isComparison || bound < 10 ** (sizes.most + 6)),
  );
  const [least, most] = [
    sizes.least ?? bounds.least ?? 0,
    decades([10 ** sizes.most || 0, 10 ** bounds.most || 0]).most ?? 0,
  ];
  const top = Math.ceil(most);
  const bottom = Math.max(Math.floor(least), Math.min(top, 0) - MAX_DECADES);
  const every = Math.max(1, Math.ceil((top - bottom) / 5));
  const lowest = top - every * (Math.ceil(Math.max(top - bottom, 1) / every) + 1);
  const highest = top + (nonfinite ? every : 0);
  const clamp = (value) =>
    isNonfinite(value) ? highest : value ? Math.max(Math.log10(value), lowest + every / 2) : lowest;
  const tickvals = Array.from(
    { length: (highest - lowest) / every + 1 },
    (_, place) => lowest + place * every,
  );
  const ticktext = tickvals.map((exponent) =>
    exponent === lowest ? "0" : exponent > top ? "NaN, Inf" : format(10 ** exponent),
  );
  return {
    clamp,
    top,
    yaxis: axis({
      tickvals,
      ticktext,
      fixedrange: true,
      range: [lowest - every / 4, highest + every / 3],
    }),
  };
}

/** Where each phase begins, and the selected call. */
function markers(points) {
  const starts = points
    .filter((point, place) => point.phase !== points[place - 1]?.phase)
    .slice(0, 8);
  const rule = (x, token) => ({
    type: "line",
    x0: x,
    x1: x,
    yref: "paper",
    y0: 0,
    y1: 1,
    layer: "between",
    line: { width: 1, color: colour(token) },
  });
  const anchors = {
    yref: "paper",
    y: 1,
    xanchor: "left",
    yanchor: "bottom",
    showarrow: false,
    borderpad: 0,
  };
  return {
    shapes: [
      ...starts.map(({ node }) => rule(node - 0.5, "line")),
      ...(state.node ? [rule(Number(state.node), "accent")] : []),
    ],
    annotations: starts.map(({ node, phase }) => ({
      x: node,
      text: `${label(phase)} →`,
      ...anchors,
    })),
  };
}
