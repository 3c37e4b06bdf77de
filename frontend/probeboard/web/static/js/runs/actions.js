// What can be done with a run.

import { cancelButton, download, jobProgress } from "../shared/analysis-page.js";
import { everyItem, get, isActive, request, startAndOpen } from "../shared/api.js";
import { openCompareForm } from "../shared/compare-form.js";
import { context, t } from "../shared/context.js";
import { openForm } from "../shared/dialog.js";
import { button, field, h } from "../shared/dom.js";
import { badge, extent, label } from "../shared/labels.js";

const FRAMEWORKS = { pytorch: "PyTorch", mindspore: "MindSpore" };

export const isMonitored = (run) => run.analyses.includes("health");

export const isOperatorCheck = (run) => run.analyses.includes("opcheck");

const hasData = (run) => run.steps > 0 || isMonitored(run);

export function describeRun(run) {
  const content = () => {
    if (isMonitored(run)) return t("monitored");
    if (isOperatorCheck(run)) return t("operator check");
    return run.steps && !run.values ? t("structure only") : run.content.map(label).join(", ");
  };
  const framework = FRAMEWORKS[run.framework] ?? run.framework;
  return [framework, content(), run.steps && extent(run)].filter(Boolean).join(" · ");
}

/** How its import is going, unless it is done. */
export function runState(run, changed) {
  if (run.live) return badge("live");
  if (isActive(run))
    return [jobProgress(run), !run.growing && cancelButton(`/runs/${run.id}`, changed)];
  return run.status !== "done" && badge(run.status);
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

/** `changed` and `removed` are called once the server has done so. */
export function upkeepButtons(run, changed, removed = changed) {
  const change = (json) => request("PATCH", `/runs/${run.id}`, { json }).then(changed);
  const remove = () => request("DELETE", `/runs/${run.id}`).then(removed);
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
    button(t("Edit…"), () => openEditor(run.id, change)),
    button(t("Delete…"), () =>
      openForm(t("Delete {name}?", { name: run.name }), warning, t("Delete"), remove, "danger"),
    ),
  ];
}

/** It starts from the run as it is now, and sends only the fields that were edited. */
async function openEditor(id, change) {
  const [run, projects] = await Promise.all([get(`/runs/${id}`), everyItem("/projects")]);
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
      projects.map((one) => h("option", { value: one.name })),
    ),
    field(t("Tags"), tags, t("Separated by commas.")),
  ];
  const listed = () =>
    tags.value
      .split(/[,，]/)
      .map((tag) => tag.trim())
      .filter(Boolean);
  openForm(t("Edit the run"), content, t("Save"), () => {
    const [edited, was] = [{}, {}];
    for (const [key, input] of Object.entries({ name, project, tags })) {
      if (input.value === [run[key]].flat().join(", ")) continue;
      [edited[key], was[key]] = [input === tags ? listed() : input.value, run[key]];
    }
    return change({ ...edited, was });
  });
}
