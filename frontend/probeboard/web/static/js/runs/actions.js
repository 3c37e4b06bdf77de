// What can be done with a run.

import { cancelButton, download, jobProgress } from "../shared/analysis-page.js";
import { everyItem, get, isActive, request, startAndOpen } from "../shared/api.js";
import { openCompareForm } from "../shared/compare-form.js";
import { context, may, t } from "../shared/context.js";
import { openForm } from "../shared/dialog.js";
import { button, field, h } from "../shared/dom.js";
import { bytes, count } from "../shared/format.js";
import { badge, extent, label } from "../shared/labels.js";

const FRAMEWORKS = { pytorch: "PyTorch", mindspore: "MindSpore" };

export const isMonitored = (run) => run.analyses.includes("health");

export const isOperatorCheck = (run) => run.analyses.includes("opcheck");

const hasData = (run) => run.steps > 0 || isMonitored(run);

export function describeRun(run) {
  const content = () => {
    if (isMonitored(run)) return t("monitored");
    if (isOperatorCheck(run)) return t("operator check");
    if (run.format === "checkpoint") return t("checkpoint");
    return run.steps && !run.values ? t("structure only") : run.content.map(label).join(", ");
  };
  const framework = FRAMEWORKS[run.framework] ?? run.framework;
  return [framework, content(), run.steps && extent(run)].filter(Boolean).join(" · ");
}

export const commitChip = ({ commit }) =>
  commit && h("code.chip", { title: `${t("Commit")} ${commit}` }, shortCommit(commit));

export const shortCommit = (commit) => commit.replace(/^([0-9a-f]{8})[0-9a-f]+/, "$1");

/** How its import is going, unless it is done. */
export function runState(run, changed) {
  if (run.live) return badge("live");
  if (isActive(run))
    return [jobProgress(run), !run.growing && cancelButton(`/runs/${run.id}`, changed)];
  return run.status !== "done" && badge(run.status);
}

export const compareButton = (run, style) =>
  may("write") &&
  hasData(run) &&
  button(t("Compare…"), () => openCompareForm({ target: run.id }), style);

/** A button for each analysis that suits the run. */
export function analysisButtons(run) {
  const start = (kind) => {
    const { action, collection } = context.analyses[kind];
    return button(action, () => startAndOpen(collection, { run: run.id }));
  };
  return may("write") && hasData(run) && run.analyses.map(start);
}

/** `changed` and `removed` are called once the server has done so. */
export function upkeepButtons(run, changed, removed = changed) {
  const change = (json) => request("PATCH", `/runs/${run.id}`, { json }).then(changed);
  const remove = () => request("DELETE", `/runs/${run.id}`).then(removed);
  const isEmpty = ["failed", "cancelled"].includes(run.status) && !run.growing;
  return [
    may("write") &&
      hasData(run) &&
      button(run.pinned ? t("Unpin") : t("Pin as the project's golden run"), () =>
        change({ pinned: !run.pinned }),
      ),
    hasData(run) && download(t("Download its files"), `/runs/${run.id}/export.tar`),
    may("write") && button(t("Edit…"), () => openEditor(run.id, change)),
    may(isEmpty ? "write" : "admin") && button(t("Delete…"), () => confirmDeletion(run, remove)),
  ];
}

async function confirmDeletion({ id, name, project, disk_bytes: size }, remove) {
  const { pin, comparisons, other_analyses: others, notes } = await get(`/runs/${id}/dependents`);
  const losses = [
    pin && t("Its pin. New runs in {project} will no longer be compared.", { project }),
    comparisons > 0 &&
      t("{count} comparison(s), with their verdicts", { count: count(comparisons) }),
    others > 0 && t("{count} check(s) of it alone", { count: count(others) }),
    notes > 0 && t("{count} note(s)", { count: count(notes) }),
    size > 0 && t("Its uploaded files ({size})", { size: bytes(size) }),
  ].filter(Boolean);
  const content = [
    losses.length > 0 && [
      h("p", t("These go with it:")),
      h(
        "ul.losses",
        losses.map((text) => h("li", text)),
      ),
    ],
    h("p", t("This cannot be undone.")),
  ];
  openForm(t("Delete {name}?", { name }), content, t("Delete"), remove, "danger");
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
