// One call: its values and its stacks.

import { badge, h, muted } from "./dom.js";
import { percent, significant } from "./format.js";

const STATISTICS = ["max", "min", "mean", "norm"];
const METRICS = {
  cosine: "cosine",
  distance: "distance",
  max_absolute: "max abs error",
  max_relative: "max rel error",
  within_thousandth: "share within 0.1%",
  within_five_thousandths: "share within 0.5%",
};

/** A call of a comparison, as `/comparisons/{id}/nodes/{node}` gives it. */
export function comparedCall({ node, rows, target_stack, golden_stack }) {
  return [
    h("h2", {}, node.name, " ", badge(node.status)),
    valueTable(["Value", "Error", "Side"], rows.flatMap(comparedRows)),
    stacks({ "Target stack": target_stack, "Golden stack": golden_stack }),
  ];
}

/** A call of one run, as `/runs/{id}/calls/{call}` gives it. */
export function singleCall({ call, slots, stack }) {
  const rows = slots.map((slot) => h("tr", {}, h("td", {}, slotName(slot)), slotCells(slot)));
  return [h("h2", {}, call.name), valueTable(["Value"], rows), stacks({ Stack: stack })];
}

function valueTable(headings, rows) {
  const head = h(
    "tr",
    {},
    [...headings, "Type"].map((text) => h("th", {}, text)),
    STATISTICS.map((text) => h("th", { className: "number" }, text)),
  );
  return h("table", { className: "values" }, h("thead", {}, head), h("tbody", {}, rows));
}

function comparedRows({ target, golden, status, error, tolerance, evidence, metrics }) {
  const title = `From the ${evidence}; rounding explains ${percent(tolerance)}`;
  const figures = metrics && Object.entries(METRICS).map(([key, name]) => `${name} ${significant(metrics[key])}`);
  const name = h("td", { rowSpan: metrics ? 3 : 2 }, slotName(target ?? golden), h("br"), badge(status));
  const size = h("td", { rowSpan: name.rowSpan, title: error === null ? "" : title }, percent(error));
  return [
    h("tr", {}, name, size, h("td", {}, muted("target")), slotCells(target)),
    h("tr", {}, h("td", {}, muted("golden")), slotCells(golden)),
    metrics && h("tr", {}, h("td", { colSpan: 6 }, muted(figures.join(" · ")))),
  ];
}

const slotName = ({ role, key }) => `${role} ${key}`;

function slotCells(slot) {
  if (!slot) return [h("td", { colSpan: 5 }, muted("absent"))];
  if (slot.kind !== "tensor") return [h("td", {}, slot.dtype), h("td", { colSpan: 4 }, slot.value)];
  const type = h("td", { className: "unbroken" }, `${slot.dtype} [${slot.shape.join(", ")}]`);
  if (slot.max === null && slot.checksum) return [type, h("td", { colSpan: 4 }, slot.checksum)];
  const cell = (value) => h("td", { className: "number", title: value ?? "" }, significant(value));
  return [type, ...STATISTICS.map((name) => cell(slot[name]))];
}

function stacks(byTitle) {
  const columns = Object.entries(byTitle).map(([title, frames]) =>
    h(
      "div",
      {},
      h("h3", {}, title),
      frames.length ? h("ol", { className: "stack" }, frames.map(frameItem)) : muted("Not recorded."),
    ),
  );
  return h("div", { className: "stacks" }, columns);
}

function frameItem({ file, line, function: name, code, library }) {
  const where = `${file.split(/[/\\]/).pop()}:${line} in ${name}`;
  return h("li", { className: library ? "library" : "", title: file }, where, h("code", {}, code));
}
