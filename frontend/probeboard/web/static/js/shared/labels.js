// The API's codes in words. A badge has a sign and a word, so that colour is never alone.

import { t } from "./context.js";
import { h } from "./dom.js";
import { count } from "./format.js";

const LABELS = {
  unchecked: t("unchecked"),
  equal: t("equal"),
  noise: t("noise"),
  unreadable: t("unreadable"),
  golden_only: t("golden only"),
  target_only: t("target only"),
  inherited: t("inherited"),
  born: t("born here"),
  identical: t("identical"),
  diverged: t("diverged"),
  clean: t("clean"),
  overflow: t("overflow"),
  inconclusive: t("inconclusive"),
  queued: t("queued"),
  running: t("running"),
  failed: t("failed"),
  cancelled: t("cancelled"),
  live: t("live"),
  forward: t("forward"),
  backward: t("backward"),
  optimizer: t("optimizer"),
  input: t("input"),
  parameter: t("parameter"),
  output: t("output"),
  argument: t("argument"),
  computation: t("computation"),
  structure: t("structure"),
  nonfinite: t("NaN or Inf"),
  communication: t("communication"),
  confirmed: t("confirmed"),
  expected: t("expected"),
  ignore: t("ignore"),
  target: t("target"),
  golden: t("golden"),
  baseline: t("baseline"),
  error: t("error"),
  magnitude: t("magnitude"),
  max: t("max"),
  min: t("min"),
  mean: t("mean"),
  norm: t("norm"),
  rms: t("rms"),
  statistics: t("statistics"),
  checksums: t("checksums"),
  sketches: t("sketches"),
  tensors: t("tensors"),
};

export const label = (code) => LABELS[code] ?? code;

export const labelled = (codes) => codes.map((code) => [code, label(code)]);

export const badge = (code, text = label(code)) => h(`span.badge.${code}`, text);

export const chip = (...content) => h("span.chip", ...content);

/** Of a suspect or a node. What runs in the root module goes by its own name. */
export const moduleName = ({ heading, module, call, name, kind }) =>
  heading || module || (kind === "module" ? t("(root)") : (call ?? name));

export function place({ step, rank, micro_step: micro }) {
  const text = t("step {step}, rank {rank}", { step, rank });
  return micro === null || micro === undefined
    ? text
    : t("{place}, micro step {micro}", { place: text, micro });
}

export const extent = ({ steps, ranks, values }) =>
  [
    t("{count} step(s)", { count: count(steps) }),
    t("{count} rank(s)", { count: count(ranks) }),
    ...(values ? [t("{count} value(s)", { count: count(values) })] : []),
  ].join(" · ");
