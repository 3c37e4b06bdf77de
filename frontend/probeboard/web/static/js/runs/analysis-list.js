// The latest analyses of every kind, each with its verdict and first suspect.

import { cancelButton, jobProgress } from "../shared/analysis-page.js";
import { isActive } from "../shared/api.js";
import { context, t, url } from "../shared/context.js";
import { h, muted } from "../shared/dom.js";
import { moduleName } from "../shared/labels.js";
import { verdictBadge } from "./answers.js";

export function analysisList(analyses, changed) {
  return h(
    "ul.analyses",
    analyses.map((analysis) => item(analysis, changed)),
  );
}

function item(analysis, changed) {
  const { kind, path, result, run_name: run } = analysis;
  const title =
    kind === "comparison"
      ? [run, muted(` ${t("against")} `), analysis.golden_name]
      : [muted(`${context.analyses[kind].title} · `), run];
  const suspect = result?.suspects[0];
  const outcome = isActive(analysis)
    ? [jobProgress(analysis), cancelButton(path, changed)]
    : [verdictBadge(analysis), suspect && h("code.name", moduleName(suspect))];
  const words = suspect?.reason ?? analysis.error;
  return h(
    "li",
    { "data-key": path },
    h("a", { href: url(path) }, title),
    h("p.spread", outcome),
    words && h("p.muted.clipped", { title: words }, words),
  );
}
