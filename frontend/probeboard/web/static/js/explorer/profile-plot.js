// Draws a profile. It is on the first screen, where Plotly's start would stall the page for seconds.

import { Tooltip } from "../shared/chart.js";
import { fill, h, svg } from "../shared/dom.js";
import { label } from "../shared/labels.js";

const MARGIN = { left: 66, right: 18, top: 18, bottom: 22 }; // pixels, as are the next three
const CHARACTER = 6.4;
const REACH = 24; // of the pointer
const LEAST_DRAG = 6;
const CIRCLE = "m-2.2 0a2.2 2.2 0 104.4 0a2.2 2.2 0 10-4.4 0";
const SHAPES = {
  wide: CIRCLE,
  plain: CIRCLE,
  inherited: "m0-3l3.3 5.5h-6.6z",
  nonfinite: "m-2.5-2.5h5v5h-5z",
  born: "m0-6.5l6.5 6.5l-6.5 6.5l-6.5-6.5z",
};

export class ProfilePlot {
  #drawing = svg("svg");
  #cursor = svg("path.cursor");
  #brush = svg("path.brush");
  #tip = new Tooltip();
  #options;
  #points = [];
  #scale;
  #frame;
  #selected;
  #dragStart;

  /** `describe` and `onClick` take a point; `onZoom` takes the first and the last node. */
  constructor(description, options) {
    this.#options = options;
    const properties = {
      role: "img",
      "aria-label": description,
      onpointerdown: (event) => this.#press(event),
      onpointermove: (event) => this.#move(event),
      onpointerup: (event) => this.#release(event),
      onpointerleave: () => this.#tip.hide(),
      onpointercancel: () => this.#endDrag(),
    };
    this.element = h(".plot", properties, this.#drawing, this.#tip.element);
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  /** Each point has a `look` among the shapes. */
  show(points, scale) {
    [this.#points, this.#scale] = [points, scale];
    this.#draw();
  }

  select(node) {
    this.#selected = node;
    const isInSight = node >= this.#points[0]?.node && node <= this.#points.at(-1).node;
    this.#cursor.setAttribute("d", isInSight && this.#frame ? this.#rule(this.#x(node)) : "");
  }

  #x(node) {
    const [first, last] = [this.#points[0].node, this.#points.at(-1).node];
    const { left, right } = this.#frame;
    return left + 10 + ((node - first + 0.5) / (last - first + 1)) * (right - left - 20);
  }

  #y(level) {
    const { top, bottom } = this.#frame;
    return bottom - 5 - level * (bottom - top - 12);
  }

  #rule(x) {
    return `M${x} ${this.#frame.top}V${this.#frame.bottom}`;
  }

  #draw() {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (!width || !this.#points.length) return;
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    this.#frame = { ...MARGIN, right, bottom };
    for (const point of this.#points)
      [point.x, point.y] = [this.#x(point.node), this.#y(this.#scale.level(point.value))];
    const grid = this.#scale
      .ticks(this.#options.format)
      .map(([level, text]) => [
        svg("path.gridline", { d: `M${MARGIN.left} ${this.#y(level)}H${right}` }),
        svg("text.end", { x: MARGIN.left - 6, y: this.#y(level) + 4 }, text),
      ]);
    const phases = starts(this.#points, ({ phase }) => `${label(phase)} →`, width).map(
      ([x, text]) => [
        svg("path.edge", { d: this.#rule(x) }),
        svg("text", { x, y: MARGIN.top - 5 }, text),
      ],
    );
    const places = starts(this.#points, placeNames(this.#points), width).map(([x, text]) => [
      svg("path.edge", { d: `M${x} ${bottom}v4` }),
      svg("text", { x: x - 1, y: bottom + 15 }, text),
    ]);
    const dots = Object.entries(SHAPES).map(([look, shape]) => {
      const chosen = this.#points.filter((point) => point.look === look);
      const d = chosen.map(({ x, y }) => `M${x} ${y}${shape}`).join("");
      return d && svg(`path.dots.${look}`, { d });
    });
    fill(this.#drawing, this.#bound(), grid, phases, places, this.#cursor, dots, this.#brush);
    this.select(this.#selected);
  }

  /** In steps, each of which is centred on its call. */
  #bound() {
    const bounded = this.#points.filter(this.#scale.showsBound);
    if (!bounded.length) return null;
    const [start, end] = [bounded[0].x - 4, bounded.at(-1).x + 4];
    const steps = bounded.map(({ x, bound }, place) => {
      const reach = bounded[place + 1] ? (x + bounded[place + 1].x) / 2 : end;
      return `V${this.#y(this.#scale.level(bound))}H${reach}`;
    });
    const from = this.#y(this.#options.hasBand ? 0 : this.#scale.level(bounded[0].bound));
    const line = `M${start} ${from}${steps.join("")}`;
    return this.#options.hasBand
      ? svg("path.band", { d: `${line}V${from}z` })
      : svg("path.limit", { d: line });
  }

  #pointer({ clientX, clientY }) {
    const { left, top } = this.element.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  /** A cause wins over the neighbours that its mark covers. */
  #nearest(event) {
    const [x, y] = this.#pointer(event);
    const gap = (point) => Math.hypot(point.x - x, point.y - y) - (point.look === "born" ? 7 : 0);
    const nearest = this.#points.reduce((best, point) => (gap(point) < gap(best) ? point : best));
    return gap(nearest) <= REACH ? nearest : null;
  }

  /** The ends of the stretch that is being dragged out, if one is. */
  #dragged(event) {
    const [x] = this.#pointer(event);
    return (
      Math.abs(x - this.#dragStart) >= LEAST_DRAG && [x, this.#dragStart].sort((a, b) => a - b)
    );
  }

  #press(event) {
    if (event.button) return;
    [this.#dragStart] = this.#pointer(event);
    this.element.setPointerCapture(event.pointerId);
  }

  #move(event) {
    const ends = this.#dragged(event);
    const point = !ends && this.#nearest(event);
    this.#brush.setAttribute("d", ends ? `${this.#rule(ends[0])}H${ends[1]}V${MARGIN.top}z` : "");
    this.element.classList.toggle("pointing", Boolean(point));
    if (point) this.#tip.show(this.#options.describe(point), event);
    else this.#tip.hide();
  }

  #release(event) {
    if (this.#dragStart === undefined) return;
    const [ends, point] = [this.#dragged(event), this.#nearest(event)];
    this.#endDrag();
    const inside = ends ? this.#points.filter(({ x }) => x >= ends[0] && x <= ends[1]) : [];
    if (inside.length > 1) this.#options.onZoom(inside[0].node, inside.at(-1).node);
    else if (point && !ends) this.#options.onClick(point);
  }

  #endDrag() {
    this.#dragStart = undefined;
    this.#brush.setAttribute("d", "");
  }
}

/** Names a point by its layer, or by its own module where few layers are in sight. */
function placeNames(points) {
  const layer = ({ module }) => module?.match(/(?:^|[^.]+\.)\d+(?=\.|$)/)?.[0];
  if (new Set(points.map(layer).filter(Boolean)).size > 2) return layer;
  return ({ module }) => module?.match(/(?:[^.]+\.(?:\d+\.)?)?[^.]+$/)?.[0];
}

/** Where each name begins, as far as there is room for its text. */
function starts(points, nameOf, width) {
  const found = [];
  let [free, previous, phase] = [0];
  for (const point of points) {
    if (phase !== (phase = point.phase)) previous = undefined;
    const name = nameOf(point) ?? previous;
    const end = point.x + (name?.length ?? 0) * CHARACTER;
    if (name !== previous && point.x >= free && end <= width) {
      found.push([point.x, name]);
      free = end + 22;
    }
    previous = name;
  }
  return found;
}
