// ECharts in the page's colours. The library is fetched when first needed, so it delays nothing.

import { h } from "./dom.js";
import { number } from "./format.js";

const LIBRARY = "../../vendor/echarts-6.1.0/echarts.esm.min.js";
const probe = document.body.appendChild(h("span", { hidden: true }));
const colours = new Map();
const shown = new Set();

/** A colour token of tokens.css, as a canvas needs it. */
export function colour(name) {
  if (!colours.has(name)) {
    probe.style.color = `var(--${name})`;
    colours.set(name, getComputedStyle(probe).color);
  }
  return colours.get(name);
}

addEventListener("themechange", () => {
  colours.clear();
  for (const chart of shown) chart.redraw();
});

export class Chart {
  #instance;
  #options;
  #events;

  /** `events` maps ECharts' event names to handlers. */
  constructor(description, height, events = {}) {
    this.element = h(".chart", { role: "img", "aria-label": description, style: { height: `${height}px` } });
    this.#events = events;
    new ResizeObserver(() => this.#fit()).observe(this.element);
  }

  /** `options` is a function, since it is asked again when the theme changes. */
  draw(options) {
    this.#options = options;
    this.redraw();
    return this;
  }

  redraw() {
    if (!this.#options) return;
    const { tooltip, ...options } = this.#options();
    const textStyle = { fontFamily: getComputedStyle(document.body).fontFamily, color: colour("muted") };
    const frame = { confine: true, className: "tooltip", padding: 0, borderWidth: 0, transitionDuration: 0, backgroundColor: "transparent" };
    this.#instance?.setOption({ animation: false, textStyle, tooltip: { ...frame, ...tooltip }, ...options }, true);
    if (options.brush) this.#instance?.dispatchAction({ type: "takeGlobalCursor", key: "brush", brushOption: options.brush });
  }

  /** A chart holds a canvas only while it is on the page. */
  async #fit() {
    const echarts = await import(LIBRARY);
    if (!this.element.clientWidth) {
      this.#instance?.dispose();
      this.#instance = null;
      shown.delete(this);
    } else if (this.#instance) this.#instance.resize();
    else {
      this.#instance = echarts.init(this.element);
      for (const [name, handler] of Object.entries(this.#events)) this.#instance.on(name, handler);
      shown.add(this);
      this.redraw();
    }
  }
}

/** An axis in the page's colours. Its numbers have three digits unless `format` says otherwise. */
export function axis({ format = number, axisLabel, ...options }) {
  const isCategory = options.type === "category";
  return {
    axisLine: { onZero: false, lineStyle: { color: colour("line") } },
    axisTick: { show: false },
    splitLine: { show: !isCategory, lineStyle: { color: colour("faint-line") } },
    axisLabel: { color: colour("muted"), fontSize: 11, hideOverlap: true, formatter: isCategory ? undefined : (value) => format(value), ...axisLabel },
    nameTextStyle: { color: colour("muted"), fontSize: 11 },
    ...options,
  };
}

/** The powers of ten that the sizes span. A few tiny ones would waste the scale, so they are left out. */
export function decades(values) {
  const sizes = values.filter((value) => typeof value === "number" && value !== 0);
  const exponents = Float64Array.from(sizes, (value) => Math.log10(Math.abs(value))).sort();
  return { least: exponents[Math.floor(exponents.length * 0.02)], most: exponents.at(-1) };
}

/** Lets the user drag out a part of the chart. `brushEnd` then has its `coordRange`. */
export const brush = (brushType) => ({
  brush: { brushType, xAxisIndex: 0, yAxisIndex: 0, transformable: false, outOfBrush: { colorAlpha: 1 }, brushStyle: { color: "rgba(90, 130, 220, 0.2)", borderWidth: 0 } },
  toolbox: { show: false },
});

/** A tooltip's content: a title, then pairs of a name and a value. */
export const tip = (title, ...pairs) =>
  h(".tip", h("strong", title), pairs.filter(Boolean).map(([name, value]) => h("p", h("span.muted", name), h("span", value))));

/** `entries` are pairs of a swatch's class and its meaning. */
export const legend = (entries) =>
  h(".legend", entries.filter(Boolean).map(([style, text]) => h("span", h(`i.swatch.${style}`), text)));
