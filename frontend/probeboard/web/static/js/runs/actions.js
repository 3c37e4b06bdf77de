// What can be done with a run.

import { download } from "../shared/analysis-page.js";
import { request, startAndOpen } from "../shared/api.js";
import { openCompareForm } from "../shared/compare-form.js";
import { context, t } from "../shared/context.js";
import { openForm } from "../shared/dialog.js";
import { button, field, h } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { label } from "../shared/labels.js";

export const isMonitored = (run) => run.analyses.includes("health");

const hasData = (run) => run.steps > 0 || isMonitored(run);

export function describeRun(run) {
  const size = t("steps: {steps} · ranks: {ranks} · values: {values}", {
    steps: count(run.steps),
    ranks: count(run.ranks),
    values: count(run.values),
  });
  return [run.framework, run.content.map(label).join(", "), run.steps && size]
    .filter(Boolean)
    .join(" · ");
}

export const compareButton = (run, style) =>
  hasData(run) && button(t("Compare…"), () => openCompareForm({ target: run.id }), style);

/** A button for each analysis that suits the run. */
export function analysisButtons(run) {
  const start = (kind) => {
    const { action, collection } = context.analyses[kind];
    return button(action, () => startAndOpen(collection, { run: run.id }));
  };
  return run.analyses.map(start);
}

/** `changed` is called once the server has made a change. */
export function upkeepButtons(run, projects, changed) {
  const change = (json) => request("PATCH", `/runs/${run.id}`, { json }).then(changed);
  const remove = () => request("DELETE", `/runs/${run.id}`).then(changed);
  const warning = h(
    "p",
    t("Its uploaded files, its notes and every analysis of it go too. This cannot be undone."),
  );
  return [
    hasData(run) &&
      button(run.pinned ? t("Unpin") : t("Pin as the project's golden run"), () =>
        change({ pinned: !run.pinned }),
      ),
    hasData(run) && download(t("Download its files"), `/runs/${run.id}/export.tar`),
    button(t("Edit…"), () => openEditor(run, projects, change)),
    button(t("Delete…"), () =>
      openForm(t("Delete {name}?", { name: run.name }), warning, t("Delete"), remove, "danger"),
    ),
  ];
}

function openEditor(run, projects, change) {
  const [name, project, tags] = [run.name, run.project, run.tags.join(", ")].map((value) =>
    h("input", { value }),
  );
  name.required = project.required = true;
  project.setAttribute("list", "projects");
  const content = [
    field(t("Name"), name),
    field(
      t("Project"),
      project,
      t("A run that arrives in a project is compared with the golden run pinned there."),
    ),
    h(
      "datalist",
      { id: "projects" },
      projects.map((value) => h("option", { value })),
    ),
    field(t("Tags"), tags, t("Separated by commas.")),
  ];
  const listed = () =>
    tags.value
      .split(/[,，]/)
      .map((tag) => tag.trim())
      .filter(Boolean);
  openForm(t("Edit the run"), content, t("Save"), () =>
    change({ name: name.value, project: project.value, tags: listed() }),
  );
}
