// The axis of a profile.

import { decades } from "../shared/chart.js";
import { isNonfinite, number } from "../shared/format.js";

const MAX_DECADES = 10;

/** Levels run from 0 to 1. Zero sits on the lowest line, and NaN and Inf on one above all numbers. */
export function logScale(points, hasBand) {
  const values = points.map(({ value }) => value);
  const sizes = decades(values);
  // A float32 limit of 3e38 would flatten everything else, so a limit is drawn only when in reach.
  const showsBound = ({ bound }) =>
    typeof bound === "number" && (hasBand || bound < 10 ** (sizes.most + 6));
  const bounds = decades(points.filter(showsBound).map(({ bound }) => bound));
  const exponents = [sizes.most, bounds.most].filter(Number.isFinite);
  const top = exponents.length ? Math.ceil(Math.max(...exponents)) : 0;
  const least = Math.floor(Math.min(sizes.least ?? top, bounds.least ?? top));
  const span = Math.max(1, top - Math.max(least, Math.min(top, 0) - MAX_DECADES));
  const every = Math.ceil(span / 5);
  const lowest = top - every * (Math.ceil(span / every) + 1);
  const highest = top + (values.some(isNonfinite) ? every : 0);
  const levelOf = (exponent) => (exponent - lowest) / (highest - lowest);
  // Percentages give way to plain numbers from 100 up, and "1000%" under "1000" would mislead.
  const name = (exponent, format) =>
    exponent === lowest
      ? "0"
      : exponent > top
        ? "NaN, Inf"
        : (top > 1 ? number : format)(10 ** exponent);
  return {
    showsBound,
    level: (value) =>
      isNonfinite(value) ? 1 : value ? levelOf(Math.max(Math.log10(value), lowest + every / 2)) : 0,
    ticks: (format) =>
      Array.from({ length: (highest - lowest) / every + 1 }, (_, n) => lowest + n * every).map(
        (exponent) => [levelOf(exponent), name(exponent, format)],
      ),
  };
}
