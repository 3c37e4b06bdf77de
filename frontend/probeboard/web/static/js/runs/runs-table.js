// The table of runs.

import { runLink } from "../shared/analysis-page.js";
import { t } from "../shared/context.js";
import { button, h, icon, menu, muted, table } from "../shared/dom.js";
import { bytes, time } from "../shared/format.js";
import { badge } from "../shared/labels.js";
import { update } from "../shared/state.js";
import { analysisButtons, compareButton, describeRun, runState, upkeepButtons } from "./actions.js";

export function runsTable(runs, changed) {
  const rows = runs.map((run) => [
    about(run, changed),
    button(run.project, () => update({ project: run.project }), "link.quiet"),
    run.disk_bytes ? bytes(run.disk_bytes) : "–",
    muted(time(run.created_at)),
    [
      compareButton(run, "small"),
      " ",
      menu(
        icon("more"),
        [analysisButtons(run), upkeepButtons(run, changed)],
        t("Actions for {name}", { name: run.name }),
      ),
    ],
  ]);
  const element = table(
    [t("Run"), t("Project"), `${t("Size")}#`, t("Added"), `${t("Actions")}#`],
    rows,
  );
  element.classList.add("runs");
  return element;
}

function about(run, changed) {
  const warnings =
    run.warnings.length > 0 &&
    h(
      "span",
      { title: run.warnings.join("\n") },
      badge("inconclusive", t("Warnings ({count})", { count: run.warnings.length })),
    );
  const tags = run.tags.map((tag) => button(tag, () => update({ tag }), "chip"));
  return [
    h(
      "p.spread",
      h("strong", runLink(run.id, run.name)),
      run.pinned && badge("pinned", t("pinned golden")),
      runState(run, changed),
      warnings,
      tags,
    ),
    run.error ? h("p.problem", run.error) : h("p.muted", describeRun(run)),
  ];
}
