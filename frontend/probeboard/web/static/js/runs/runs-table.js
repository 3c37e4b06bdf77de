// The table of runs.

import { runLink } from "../shared/analysis-page.js";
import { request } from "../shared/api.js";
import { t } from "../shared/context.js";
import { openForm } from "../shared/dialog.js";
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

/** Runs that the database has forgotten, though the server still holds their files. */
export const setAsideItems = (runs, changed) =>
  runs.map(({ id, name, disk_bytes: size }) => {
    const act = (method, path) => request(method, `/set-aside/${id}${path}`).then(changed);
    const warning = h("p", t("These may be the only copy of its files. This cannot be undone."));
    const remove = () => act("DELETE", "");
    const confirm = () =>
      openForm(t("Delete {name}?", { name }), warning, t("Delete"), remove, "danger");
    return h(
      "li.card",
      h("strong", name),
      h(
        "span.notice",
        t("The database does not know this run, so its files ({size}) were set aside.", {
          size: bytes(size),
        }),
      ),
      button(t("Import again"), () => act("POST", "/import")),
      button(t("Delete…"), confirm, "link"),
    );
  });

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
