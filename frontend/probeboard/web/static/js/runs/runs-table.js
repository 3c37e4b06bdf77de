// The table of runs.

import { runLink } from "../shared/analysis-page.js";
import { request } from "../shared/api.js";
import { may, t } from "../shared/context.js";
import { openForm } from "../shared/dialog.js";
import { button, h, icon, menu, table } from "../shared/dom.js";
import { bytes, time } from "../shared/format.js";
import { badge } from "../shared/labels.js";
import { update } from "../shared/state.js";
import {
  analysisButtons,
  commitChip,
  compareButton,
  describeRun,
  runState,
  upkeepButtons,
} from "./actions.js";
import { answersOf } from "./answers.js";

export function runsTable(runs, changed) {
  const rows = runs.map((run) => {
    const items = [analysisButtons(run), upkeepButtons(run, changed)].flat().filter(Boolean);
    const project = button(run.project, () => update({ project: run.project }), "link.quiet");
    return [
      about(run, changed),
      answersOf(run, changed, (module) => update({ module }, { push: true })),
      [
        Object.assign(project, { title: run.project }),
        h("p.muted", time(run.created_at), run.disk_bytes > 0 && ` · ${bytes(run.disk_bytes)}`),
      ],
      [
        compareButton(run, "small"),
        " ",
        items.length > 0 && menu(icon("more"), items, t("Actions for {name}", { name: run.name })),
      ],
    ];
  });
  const element = table([t("Run"), t("Verdict"), t("Project"), `${t("Actions")}#`], rows);
  element.classList.add("runs");
  runs.forEach(({ id }, place) => (element.tBodies[0].rows[place].dataset.key = id));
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
      may("write") && button(t("Import again"), () => act("POST", "/import")),
      may("admin") && button(t("Delete…"), confirm, "link"),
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
      commitChip(run),
      tags,
    ),
    run.error ? h("p.problem", run.error) : h("p.muted", describeRun(run)),
  ];
}
