// A figure along the order of execution, on a log axis, against the bound it should stay under.

import { Chart, axis, brush, colour, decades, legend, tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { button, card, fill, h } from "../shared/dom.js";
import { count, isNonfinite, number, percent } from "../shared/format.js";
import { label, moduleName } from "../shared/labels.js";
import { Panel, empty } from "../shared/panel.js";
import { state, update, watch } from "../shared/state.js";

const MAX_DECADES = 10;
const LOOKS = {
  plain: { symbol: "circle", symbolSize: 5, z: 3 },
  inherited: { symbol: "triangle", symbolSize: 7, z: 4 },
  nonfinite: { symbol: "rect", symbolSize: 6, z: 5 },
  born: { symbol: "diamond", symbolSize: 15, z: 6 },
};

/** The error of a comparison, or the magnitudes of a run. */
export function profileCard(source, { height = 156 } = {}) {
  const { isComparison } = source;
  const title = isComparison ? t("Error along execution") : t("Largest output along execution");
  const zoom = ({ areas: [area] }) => {
    const [from, to] = area?.coordRange ?? [];
    if (to - from >= 2) update({ from: Math.max(0, Math.floor(from)), to: Math.ceil(to) }, { push: true });
    else chart.redraw();
  };
  const chart = new Chart(title, height, { click: ({ data }) => data?.point && update({ node: data.point.node }), brushEnd: zoom });
  const [panel, hint] = [new Panel(), h("span.legend")];
  panel.element.style.minHeight = `${height}px`;

  watch(["step", "rank", "micro_step", "phase", "from", "to"], () => {
    const stretch = { after: state.from && state.from - 1, before: state.to && Number(state.to) + 1 };
    fill(hint, state.to ? button(t("Reset zoom"), () => update({ from: null, to: null }), "link") : t("Drag to zoom"));
    panel.load(
      () => source.get("/profile", { micro_step: state.micro_step, phase: state.phase, ...stretch }),
      ({ points }) => (points.length ? chart.draw(() => options(source, points)).element : empty(t("There are no values to draw."))),
    );
  });
  watch(["node"], () => chart.redraw());

  const key = isComparison
    ? [["born", label("born")], ["inherited", label("inherited")], ["plain", t("within rounding")], ["band", t("what rounding explains")]]
    : [source.suspects.length > 0 && ["born", label("born")], ["nonfinite", label("nonfinite")], ["limit", t("the dtype's maximum")]];
  return card(title, [legend(key), hint], panel.element);
}

function options(source, points) {
  const { isComparison } = source;
  const format = isComparison ? percent : number;
  const { lowest, highest, clamp, ticks } = logRange(points, isComparison);
  const suspects = new Set(source.suspects.filter(({ step, rank }) => `${step},${rank}` === `${state.step},${state.rank}`).map(({ call }) => call));
  const lookOf = ({ status, value, name }) => {
    if (isComparison) return status in LOOKS ? status : "plain";
    if (suspects.has(name)) return "born";
    return isNonfinite(value) ? "nonfinite" : "plain";
  };
  const dots = Object.entries(LOOKS).map(([look, shape]) => ({
    type: "scatter",
    ...shape,
    progressive: 0,
    itemStyle: { color: colour(`dot-${look}`), opacity: look === "born" ? 1 : 0.8, borderColor: colour("surface"), borderWidth: look === "born" ? 1.5 : 0 },
    data: points.filter((point) => lookOf(point) === look).map((point) => ({ value: [point.node, clamp(point.value)], point })),
  }));
  const bounded = points.filter(({ bound }) => typeof bound === "number" && (isComparison || Math.log10(bound) <= highest));
  const bound = {
    type: "line", step: "middle", symbol: "none", silent: true, z: 1,
    data: bounded.map(({ node, bound: value }) => [node, clamp(value)]),
    lineStyle: isComparison ? { width: 0 } : { width: 1.5, type: "dashed", color: colour("born") },
    areaStyle: isComparison ? { color: colour("band"), opacity: 1, origin: "start" } : undefined,
    markLine: { silent: true, symbol: "none", data: markers(points) },
  };
  const tickText = (exponent) => {
    if (exponent === lowest) return "0";
    return exponent === highest && ticks.nonfinite ? "NaN, Inf" : format(10 ** exponent);
  };
  return {
    grid: { left: 66, right: 18, top: 18, bottom: 22, outerBoundsMode: "none" },
    xAxis: axis({ type: "value", min: points[0].node - 1, max: points.at(-1).node + 1, minInterval: 1, format: count, splitLine: { show: false }, axisLabel: { showMinLabel: false, showMaxLabel: false } }),
    yAxis: axis({ type: "value", min: lowest, max: highest, interval: ticks.every, format: tickText }),
    tooltip: {
      formatter: ({ data: { point } }) =>
        tip(moduleName(point), [t("Call"), point.name], [label(isComparison ? "error" : "magnitude"), format(point.value)], [
          isComparison ? t("what rounding explains") : t("the dtype's maximum"), format(point.bound),
        ]),
    },
    series: [bound, ...dots],
    ...brush("lineX"),
  };
}

/** In powers of ten. Zero sits on the lowest line, and NaN and Inf on a line above all numbers. */
function logRange(points, isComparison) {
  const values = points.map(({ value }) => value);
  const nonfinite = values.some(isNonfinite);
  const sizes = decades(values);
  // A float32 limit of 3e38 would flatten everything else, so a limit is drawn only when in reach.
  const bounds = decades(points.map(({ bound }) => bound).filter((bound) => isComparison || bound < 10 ** (sizes.most + 6)));
  const [least, most] = [sizes.least ?? bounds.least ?? 0, decades([10 ** sizes.most || 0, 10 ** bounds.most || 0]).most ?? 0];
  const top = Math.ceil(most);
  const bottom = Math.max(Math.floor(least), Math.min(top, 0) - MAX_DECADES);
  const every = Math.max(1, Math.ceil((top - bottom) / 5));
  const lowest = top - every * (Math.ceil(Math.max(top - bottom, 1) / every) + 1);
  const highest = top + (nonfinite ? every : 0);
  const clamp = (value) => (isNonfinite(value) ? highest : value ? Math.max(Math.log10(value), lowest + every / 2) : lowest);
  return { lowest, highest, clamp, ticks: { every, nonfinite } };
}

/** Where each phase begins, and the selected call. */
function markers(points) {
  const starts = points.filter((point, place) => point.phase !== points[place - 1]?.phase);
  const phases = starts.slice(0, 8).map(({ node, phase }) => ({
    xAxis: node - 0.5,
    lineStyle: { color: colour("line"), type: "solid" },
    label: { formatter: `${label(phase)} →`, align: "left", color: colour("muted"), fontSize: 11, distance: 4 },
  }));
  const selected = { xAxis: Number(state.node), lineStyle: { color: colour("accent"), type: "solid" }, label: { show: false } };
  return state.node ? [...phases, selected] : phases;
}
