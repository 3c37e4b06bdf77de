// Numbers and names as people read them. The API sends NaN and infinities as strings.

export function significant(value) {
  if (typeof value !== "number") return value?.replace("Infinity", "Inf") ?? "";
  const isPlain = value === 0 || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e5);
  return isPlain ? String(Number(value.toPrecision(3))) : value.toExponential(2);
}

export const percent = (ratio) =>
  typeof ratio === "number" ? `${significant(ratio * 100)}%` : significant(ratio);

export function place({ step, rank, micro_step, phase }) {
  const microStep = micro_step === null ? "" : `, micro step ${micro_step}`;
  return `step ${step}, rank ${rank}${microStep}, ${phase}`;
}
