// Plotly in the page's colours. It is fetched when a chart first shows, so nothing waits for it.

import { context } from "./context.js";
import { fill, h } from "./dom.js";

const CONFIG = {
  displayModeBar: false,
  doubleClick: false,
  showTips: false,
  showAxisDragHandles: false,
};

const probe = document.body.appendChild(h("span", { hidden: true }));
const shown = new Set();
let library;

function loadPlotly() {
  library ??= new Promise((resolve, reject) => {
    const onerror = () => {
      library = null; // so that the next chart tries again
      dispatchEvent(new Event("serveraway"));
      reject();
    };
    document.head.append(
      h("script", {
        src: context.plotly,
        onload: () => resolve(window.Plotly),
        onerror,
      }),
    );
  });
  return library;
}

/** A colour token of tokens.css, as Plotly needs it. */
export function colour(name, opacity = 1) {
  probe.style.color = `var(--${name})`;
  return `rgba(${getComputedStyle(probe)
    .color.match(/[\d.]+/g)
    .slice(0, 3)
    .join(", ")}, ${opacity})`;
}

addEventListener("themechange", () => shown.forEach((chart) => chart.redraw()));

export class Chart {
  #plot = h("");
  #tip = new Tooltip();
  #figure;
  #handlers;

  /**
   * `describe(point)` gives a tooltip's content, and `onClick(point)` acts; both take Plotly's point.
   * With `onZoom({ x, y })` the user can drag out a part of the axes that are not `fixedrange`.
   */
  constructor(description, height, handlers = {}) {
    const properties = { role: "img", "aria-label": description, style: { height: `${height}px` } };
    this.element = h(".chart", properties, this.#plot, this.#tip.element);
    this.#handlers = handlers;
    new ResizeObserver(() => this.redraw()).observe(this.element);
  }

  /** `figure` gives `{ data, layout }`. It is asked again when the theme or the size changes. */
  draw(figure) {
    this.#figure = figure;
    this.redraw();
    return this;
  }

  async redraw() {
    if (!this.element.clientWidth && !shown.has(this)) return;
    const plotly = await loadPlotly().catch(() => null);
    if (!plotly) return addEventListener("reconnected", () => this.redraw(), { once: true });
    const { clientWidth: width, clientHeight: height } = this.element;
    this.#tip.hide();
    if (!width || !this.#figure) return shown.delete(this) && plotly.purge(this.#plot);
    const { data, layout } = this.#figure();
    const frame = {
      width,
      height,
      margin: { l: 58, r: 18, t: 10, b: 26, pad: 4 },
      font: {
        family: getComputedStyle(document.body).fontFamily,
        size: 11,
        color: colour("muted"),
      },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      showlegend: false,
      hovermode: "closest",
      dragmode: this.#handlers.onZoom ? "zoom" : false,
    };
    plotly.react(
      this.#plot,
      data.map((trace) => ({ hoverinfo: "none", ...trace })),
      { ...frame, ...layout },
      CONFIG,
    );
    if (!shown.has(this)) this.#listen();
    shown.add(this);
  }

  #listen() {
    const { describe, onClick, onZoom } = this.#handlers;
    this.#plot.on("plotly_click", ({ points }) => onClick?.(points[0]));
    this.#plot.on(
      "plotly_hover",
      ({ points, event }) => describe && this.#tip.show(describe(points[0]), event),
    );
    this.#plot.on("plotly_unhover", () => this.#tip.hide());
    this.#plot.on("plotly_relayout", () =>
      onZoom?.({ x: this.#plot.layout.xaxis.range, y: this.#plot.layout.yaxis.range }),
    );
  }
}

/** Ours rather than Plotly's, which would read names from a dump as markup. */
export class Tooltip {
  element = h(".tip", { hidden: true });

  show(content, { clientX, clientY }) {
    fill(this.element, content).hidden = false;
    const { offsetWidth, offsetHeight, style } = this.element;
    const fitsRight = clientX + offsetWidth + 30 < innerWidth;
    style.left = `${fitsRight ? clientX + 14 : clientX - offsetWidth - 14}px`;
    style.top = `${Math.min(clientY + 14, innerHeight - offsetHeight - 8)}px`;
  }

  hide() {
    this.element.hidden = true;
  }
}

/** Text for a label, in which Plotly would otherwise obey tags. */
export const plain = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** An axis in the page's colours. */
export const axis = (options = {}) => ({
  gridcolor: colour("faint-line"),
  zeroline: false,
  exponentformat: "e",
  ...options,
});

/** An axis of steps, ranks or indices, which has no tick between two of them. */
export const countingAxis = (first, last, options = {}) =>
  axis({
    showgrid: false,
    tickformat: ",d",
    range: [first - 0.5, last + 0.5],
    ...(last - first < 8 && { dtick: 1 }),
    ...options,
  });

/** The powers of ten that the sizes span. A few tiny ones would waste the scale, so they are left out. */
export function decades(values) {
  const sizes = values.filter((value) => typeof value === "number" && value !== 0);
  const exponents = Float64Array.from(sizes, (value) => Math.log10(Math.abs(value))).sort();
  return { least: exponents[Math.floor(exponents.length * 0.02)], most: exponents.at(-1) };
}

/** A tooltip's content: a title, then pairs of a name and a value. */
export const tip = (title, ...pairs) => [
  h("strong", title),
  pairs.filter(Boolean).map(([name, value]) => h("p", h("span.muted", name), h("span", value))),
];

/** `entries` are pairs of a swatch's class and its meaning. */
export const legend = (entries) =>
  h(
    ".legend",
    entries.filter(Boolean).map(([style, text]) => h("span", h(`i.swatch.${style}`), text)),
  );
