// A call's inputs, parameters and outputs, target over golden.

import { t } from "../shared/context.js";
import { button, h, icon, muted } from "../shared/dom.js";
import { count, errorFigure, figure, number, percent, shape } from "../shared/format.js";
import { badge, label } from "../shared/labels.js";
import { update } from "../shared/state.js";

const STATISTICS = ["max", "min", "mean", "norm"];
const WIDTH = STATISTICS.length + 2; // columns

export const valueName = (slot) => `${label(slot.role)} ${slot.key}`;

export function valuesTable(rows, isComparison) {
  // Plain arguments that agree share a line, or they would push the outputs out of sight.
  const isQuiet = (row) => !isTensor(row) && (!isComparison || row.status === "equal");
  const quiet = rows
    .filter(isQuiet)
    .map(({ target }) => h("span.setting", muted(valueName(target)), h("code", textOf(target))));
  const headings = [
    h("td"),
    h("th", { scope: "col" }, t("Type and shape")),
    STATISTICS.map((name) => h("th.number", { scope: "col" }, label(name))),
  ];
  return h(
    "table.values",
    h("thead", h("tr", headings)),
    rows.filter((row) => !isQuiet(row)).map((row) => valueGroup(row, isComparison)),
    quiet.length > 0 && h("tbody", wide("td.notes", quiet)),
  );
}

const isTensor = (row) => [row.target, row.golden].some((side) => side?.kind === "tensor");

const textOf = (slot) => `${slot?.value ?? slot?.max ?? slot?.dtype ?? "–"}`;

const wide = (tag, ...content) => h("tr", h(tag, { colSpan: WIDTH }, h(".spread", content)));

function valueGroup(row, isComparison) {
  const slot = row.target ?? row.golden;
  const sides = isComparison ? ["target", "golden"] : ["target"];
  const title = [h("strong", valueName(slot)), isComparison && badge(row.status)];
  if (!isTensor(row)) {
    const texts = sides.map((side) => textOf(row[side]));
    const shown =
      new Set(texts).size > 1
        ? sides.map((side, n) => [sideName(side), h("code", texts[n])])
        : h("code", texts[0]);
    return h(`tbody.${row.status}`, wide("td", title, h("span.setting", shown)));
  }
  const inspect = button(
    [icon("zoom"), t("Inspect")],
    () => update({ row: row.position }, { push: true }),
    "small.last",
  );
  inspect.ariaLabel = t("Inspect {name}", { name: valueName(slot) });
  const rule = row.rule && t("rule {rule}", { rule: row.rule });
  const tolerance =
    row.error !== 0 &&
    (row.tolerance === null
      ? rule && muted(rule)
      : muted(t("tolerance"), " ", figure(row.tolerance, percent), rule && ` (${rule})`));
  const notes = [metrics(row), checksums(row), links(row)].flat().filter(Boolean);
  return h(
    `tbody.${row.status}`,
    wide(
      "td",
      title,
      row.error !== null && row.status !== "equal" && h("strong", errorFigure(row)),
      tolerance,
      inspect,
    ),
    sides.map((side) => sideRow(row, side, isComparison)),
    notes.length > 0 && wide("td.notes", notes),
  );
}

const sideName = (side) => h(`span.side.${side}`, label(side));

function sideRow(row, side, isComparison) {
  const slot = row[side];
  const name = h("td", isComparison && sideName(side));
  if (!slot) return h("tr", name, h("td.muted", { colSpan: WIDTH - 1 }, t("not there")));
  const other = row[side === "target" ? "golden" : "target"] ?? slot;
  const part = (text, isSame) => h(isSame ? "span" : "mark", text);
  const flaws =
    slot.nonfinite_count &&
    h("span.nonfinite", ` ${t("{count} not finite", { count: count(slot.nonfinite_count) })}`);
  const form = h(
    "td.form",
    { title: [slot.name, slot.device].filter(Boolean).join(" · ") },
    part(slot.dtype, slot.dtype === other.dtype),
    " ",
    part(shape(slot.shape), `${slot.shape}` === `${other.shape}`),
    flaws,
  );
  if (slot.checksum && slot.max === null)
    return h(
      "tr",
      name,
      form,
      h("td.number.figure", { colSpan: STATISTICS.length }, slot.checksum),
    );
  return h(
    "tr",
    name,
    form,
    STATISTICS.map((statistic) => h("td.number", figure(slot[statistic]))),
  );
}

/** They can be all that tells two tensors apart, as when one is the other transposed. */
function checksums({ target, golden, error }) {
  const [ours, theirs] = [target?.checksum, golden?.checksum];
  if (error !== 0 || !ours || !theirs || ours === theirs) return null;
  return h("span", muted(label("checksums")), " ", h("code", `${ours} ≠ ${theirs}`));
}

function metrics({ cosine, metrics: measured, error, evidence }) {
  // A cosine of 0.99996 to three digits would say nothing, so its distance from 1 gets them.
  const spell = (value) =>
    value > 0.999 && value < 1 ? `1 − ${number(1 - value)}` : number(value);
  const figures = [
    cosine !== null && [t("cosine"), [evidence === "sketch" && muted("≈"), figure(cosine, spell)]],
    measured && [t("largest difference"), figure(measured.max_absolute)],
    measured && [t("within 0.1%"), figure(measured.within_thousandth, percent)],
  ];
  return error
    ? figures.filter(Boolean).map(([name, value]) => h("span", muted(name), " ", value))
    : [];
}

function links({ producer, users, user_count: total }) {
  const link = ({ node, name, module }) => {
    const element = button(
      name.replace(/^(Module|Cell)\./, ""),
      () => update({ node }, { push: true }),
      "link.name",
    );
    return Object.assign(element, { title: module ?? "" });
  };
  return [
    producer && h("span", muted(t("from")), " ", link(producer)),
    total > 0 &&
      h(
        "span.spread.users",
        muted(t("used by")),
        users.map(link),
        total > users.length && muted(`+${count(total - users.length)}`),
      ),
  ];
}
