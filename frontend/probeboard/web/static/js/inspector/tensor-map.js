// The difference over two axes. Dragging or clicking zooms, down to the values themselves.

import { tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { button, captioned, card, fill, h, select } from "../shared/dom.js";
import { number, shape } from "../shared/format.js";
import { heatmap } from "../shared/heatmap.js";
import { label, labelled } from "../shared/labels.js";
import { Panel } from "../shared/panel.js";
import { state, update, watch } from "../shared/state.js";

const HEIGHT = 300; // pixels
const CLOSE_UP = { rows: 10, columns: 12 }; // few enough cells to hold their values

export class TensorMap {
  #source;
  #tensor;
  #panel = new Panel(".padded");
  #controls = h(".actions");

  element = card(t("Largest difference"), this.#controls, this.#panel.element);

  constructor(source) {
    this.#source = source;
    watch(["y", "x", "window", "side"], () => this.#load());
  }

  open(path, { shape: lengths, sides, added_axes: added }) {
    this.#tensor = { path, lengths, sides, added };
    this.#load();
  }

  close() {
    this.#tensor = null;
    this.#panel.show(null); // which also drops an answer that is still on its way
  }

  /** Zooms to the neighbours of one element. */
  showElement(index) {
    const { y, x } = this.#axes();
    const spans = index.map((at) => [at, at + 1]);
    spans[y] = around(index[y], CLOSE_UP.rows, this.#tensor.lengths[y]);
    spans[x] = around(index[x], CLOSE_UP.columns, this.#tensor.lengths[x]);
    zoomTo(spans);
  }

  /** By default the last two axes that are longer than 1. */
  #axes() {
    const { lengths } = this.#tensor;
    const [y, x] = [...lengths.keys()]
      .sort((a, b) => (lengths[a] > 1) - (lengths[b] > 1))
      .slice(-2);
    return { y: Number(state.y ?? y), x: Number(state.x ?? x) };
  }

  #spans() {
    const given = (state.window ?? "").split(",");
    return this.#tensor.lengths.map((length, axis) =>
      given[axis] ? given[axis].split(":").map(Number) : [0, length],
    );
  }

  #load() {
    if (!this.#tensor) return;
    const { path, lengths, sides, added } = this.#tensor;
    const { y, x } = this.#axes();
    const shown = state.side ? [state.side] : sides;
    const axes = lengths.map((length, axis) => [
      axis,
      t("axis {axis} ({length})", { axis, length }),
    ]);
    const focused = document.activeElement.ariaLabel;
    this.element.querySelector("h2").textContent =
      shown.length > 1 ? t("Largest difference") : t("Largest magnitude");
    const subjects = [["", t("difference")], ...labelled(sides)];
    const plane = [
      select(t("Rows"), axes, y, (axis) => update({ y: axis, x: Number(axis) === x ? y : x })),
      select(t("Columns"), axes, x, (axis) => update({ x: axis, y: Number(axis) === y ? x : y })),
    ];
    const selects = [
      ...(added ? [] : plane),
      sides.length > 1 && select(t("Show"), subjects, state.side, (side) => update({ side })),
    ].filter(Boolean);
    const reset = state.window && button(t("Reset zoom"), () => update({ window: null }), "link");
    fill(this.#controls, reset, selects.map(captioned));
    selects.find(({ ariaLabel }) => ariaLabel === focused)?.focus();
    const query = { y, x, window: state.window, side: sides.length > 1 ? state.side : sides[0] };
    this.#panel.load(
      () => this.#source.get(`${path}/tensor/grid`, query),
      (grid) => this.#draw(grid, y, x, shown),
    );
  }

  #draw({ rows, columns, sizes, elements }, y, x, sides) {
    const [spans, { added }] = [this.#spans(), this.#tensor];
    const axisName = (axis) => (axis < added ? "" : t("axis {axis}", { axis: axis - added }));
    const place = (index) => shape(index.slice(added));
    const stretch = (bins, first, last = first) => [
      bins.start + first * bins.width,
      Math.min(bins.start + (last + 1) * bins.width, bins.stop),
    ];
    const zoom = (down, across) =>
      zoomTo(spans.with(y, stretch(rows, ...down)).with(x, stretch(columns, ...across)));
    const near = (bins, at, room, total) => {
      const [first, end] = around(at, Math.max(1, Math.floor(room / bins.width)), total);
      return [first, end - 1];
    };
    const spanText = ([start, stop]) => (stop - start > 1 ? `${start}:${stop}` : `${start}`);
    const rowHeight = Math.max(4, Math.min(44, Math.floor(HEIGHT / sizes.length)));
    const hasRoom = elements && rowHeight >= 26 && sizes[0].length <= 16;
    const sizeName = sides.length > 1 ? t("difference") : label("magnitude");
    const map = heatmap({
      title: t("Heatmap of the tensor"),
      rows: sizes.map((_, row) => (y < added ? "" : `${stretch(rows, row)[0]}`)),
      columns: sizes[0].map((_, column) => `${stretch(columns, column)[0]}`),
      values: sizes,
      rowHeight,
      names: { y: axisName(y), x: axisName(x) },
      text: hasRoom ? (row, column) => elements[row][column].values.map(number) : undefined,
      describe(row, column) {
        const element = elements?.[row][column];
        if (element)
          return tip(
            place(element.index),
            ...sides.map((side, n) => [label(side), `${element.values[n]}`]),
            [sizeName, number(element.size)],
          );
        return tip(
          place(spans.with(y, stretch(rows, row)).with(x, stretch(columns, column)).map(spanText)),
          [sizeName, number(sizes[row][column])],
        );
      },
      onClick: (row, column) =>
        zoom(
          near(rows, row, CLOSE_UP.rows, sizes.length),
          near(columns, column, CLOSE_UP.columns, sizes[0].length),
        ),
      onBrush: zoom,
    });
    const values =
      hasRoom && sides.length > 1 && t("Each cell has the target's value over the golden one.");
    return [
      map,
      h(
        "p.hint",
        h("code", place(spans.map(spanText))),
        " ",
        values || t("Each cell is the largest of the elements behind it. Click or drag to zoom."),
      ),
    ];
  }
}

const zoomTo = (spans) =>
  update({ window: spans.map((span) => span.join(":")).join() }, { push: true });

function around(centre, room, length) {
  const start = Math.max(0, Math.min(centre - Math.floor(room / 2), length - room));
  return [start, Math.min(start + room, length)];
}
