// Numbers to three significant digits, with all of them a hover away.

import { context, t } from "./context.js";
import { h } from "./dom.js";

const NONE = "–";
const NONFINITE = { NaN: "NaN", Infinity: "Inf", "-Infinity": "-Inf" }; // the API's spelling to ours

export const isNonfinite = (value) => typeof value === "string";

export const number = (value) => withDigits(value, 3);

export function withDigits(value, digits) {
  if (value === null || value === undefined) return NONE;
  if (isNonfinite(value)) return NONFINITE[value];
  const rounded = Number(value.toPrecision(digits));
  const isPlain = rounded === 0 || (Math.abs(rounded) >= 1e-3 && Math.abs(rounded) < 1e5);
  return isPlain ? String(rounded) : rounded.toExponential().replace("e+", "e");
}

/** The fewest significant digits, from three on, at which unequal values look unequal. */
export function digitsToTellApart(values) {
  const distinct = [...new Set(values.filter((value) => typeof value === "number"))];
  const suffices = (digits) =>
    new Set(distinct.map((value) => value.toPrecision(digits))).size === distinct.length;
  return [3, 4, 5, 6, 7, 8, 9, 12].find(suffices) ?? 17;
}

/** A relative error. Far from 100% a percentage is only harder to read. */
export function percent(value) {
  const isReadable = typeof value === "number" && value >= 1e-4 && value < 100;
  return isReadable ? `${number(value * 100)}%` : number(value);
}

export const count = (value) => value.toLocaleString("en");

export const shape = (lengths) => `[${lengths.join(", ")}]`;

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), 4);
  return `${number(size / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export const time = (iso) =>
  new Date(iso).toLocaleString(context.language, {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    hour12: false,
  });

export function figure(value, format = number) {
  return h(`span.figure.${isNonfinite(value) ? "nonfinite" : ""}`, { title: value }, format(value));
}

/** An error, marked where it was not measured on the tensors themselves. */
export function errorFigure({ error, evidence, status }) {
  if (error === null) return figure(error);
  if (evidence === "checksum")
    return h("span", { title: t("From checksums") }, error ? t("differs") : "0");
  const [sign, meaning] =
    {
      sketch: ["≈", t("estimated from sketches")],
      statistics: ["≥", t("a lower estimate, from statistics")],
    }[evidence] ?? [];
  if (!sign || (!error && status === "equal") || isNonfinite(error)) return figure(error, percent);
  return h("span.figure", { title: `${error}: ${meaning}` }, h("span.muted", sign), percent(error));
}
