// @ts-check
// What a run's analyses say of it: the verdict that counts, its first suspect, and the others.

import { jobProgress } from "../shared/analysis-page.js";
import { isActive, request } from "../shared/api.js";
import { context, may, t, url } from "../shared/context.js";
import { button, h, muted } from "../shared/dom.js";
import { badge, label, moduleName } from "../shared/labels.js";

/** @typedef {any} Run as the API gives it */
/** @typedef {any} Analysis in brief */

/** @type {(analysis: Analysis) => string} */
const titleOf = ({ kind, golden_name: golden }) =>
  kind === "comparison" ? `${t("against")} ${golden}` : context.analyses[kind].title;

/** @type {(analysis: Analysis) => string} */
const stateOf = (analysis) => analysis.result?.verdict ?? analysis.status;

/**
 * A job that failed has no verdict, and must not be read as the verdict `failed`.
 * @param {Analysis} analysis
 */
export function verdictBadge(analysis) {
  if (isActive(analysis)) return jobProgress(analysis);
  return analysis.status === "failed"
    ? badge("unreadable", t("could not run"))
    : badge(stateOf(analysis));
}

/**
 * @param {Run} run
 * @param {() => unknown} changed
 * @param {((module: string) => unknown) | null} onModule what a click on the suspect does
 */
export function answersOf(run, changed, onModule) {
  const [first, ...others] = run.answers;
  if (!first) return unanswered(run, changed);
  const suspect = first.result?.suspects[0];
  const name = suspect && moduleName(suspect);
  const words = suspect?.reason ?? first.error;
  const link = h("a.spread", { href: url(first.path) }, verdictBadge(first), muted(titleOf(first)));
  /** @param {Analysis} one */
  const other = (one) =>
    h(
      "a",
      { href: url(one.path) },
      `${titleOf(one)} `,
      one.result ? badge(stateOf(one)) : label(stateOf(one)),
    );
  return h(
    ".answer",
    h(
      "p.spread",
      suspect && onModule
        ? [link, button(name, () => onModule(suspect.module || suspect.call), "link.name")]
        : [link, suspect && h("code", name)],
    ),
    words && h("p.muted.clipped", { title: words }, words),
    others.length > 0 && h("p.spread.others", others.map(other)),
  );
}

/**
 * A run of an earlier release was not checked as it arrived.
 * @param {Run} run
 * @param {() => unknown} changed
 */
function unanswered(run, changed) {
  if (run.status !== "done" || run.live) return null;
  const check = () => request("POST", `/runs/${run.id}/checks`).then(changed);
  const isCheckable = run.content.includes("statistics") && (run.values > 0 || !run.steps);
  return h(
    "p.spread",
    muted(isCheckable ? t("Not checked") : t("Only a comparison can judge it")),
    isCheckable && may("write") && button(t("Check it"), check, "link"),
  );
}
