// The dialog that starts a comparison.

import { everyItem, request, startAndOpen } from "./api.js";
import { t } from "./context.js";
import { openForm } from "./dialog.js";
import { field, fill, h, iconButton, select, toast } from "./dom.js";
import { chip } from "./labels.js";

/** `given` may hold any part of the request. */
export async function openCompareForm(given = {}) {
  const runs = (await everyItem("/runs")).filter(
    ({ status }) => !["failed", "cancelled"].includes(status),
  );
  if (!runs.length) return toast(t("No run has data to compare."), "problem");
  const inView = runs.filter(({ project }) => project === given.project);
  const likely = inView.length ? inView : runs;
  const target =
    runs.find(({ id }) => id === given.target) ?? likely.find(({ pinned }) => !pinned) ?? likely[0];
  const others = runs.filter((run) => run !== target);
  const neighbours = others.filter(({ project }) => project === target.project);
  const golden =
    neighbours.find(({ pinned }) => pinned) ??
    neighbours.find(({ id }) => id < target.id) ??
    neighbours[0] ??
    others[0];

  const projects = new Set([target, ...runs].map(({ project }) => project));
  const groups = [...projects].map((name) => [
    name,
    runs.filter(({ project }) => project === name),
  ]);
  const choices = {
    target: runSelect(t("Target"), [], groups, target.id),
    golden: runSelect(t("Golden"), [], groups, given.golden ?? golden?.id ?? target.id),
    baseline: runSelect(t("Baseline"), [["", t("None")]], groups, given.baseline),
  };
  const useRules = h("input", { type: "checkbox", checked: given.use_project_rules ?? true });
  const mappings = [...(given.mappings ?? [])];
  const rules = given.rules ? [given.rules] : [];
  const layout = given.layout ? [given.layout] : [];
  const further = [
    field(
      t("Baseline"),
      choices.baseline,
      t("A good run at the target's precision. It sets each tensor's tolerance."),
    ),
    filesField(
      t("Mapping files"),
      t("Needed only where calls are paired wrongly. msprobe's files are read too."),
      mappings,
      true,
    ),
    filesField(t("Rules file"), t("Your own tolerances, and what to ignore."), rules, false),
    h("label.check", useRules, t("Use the project's rules")),
    filesField(
      t("Layout file"),
      t("Needed only where a parallel layout is inferred wrongly."),
      layout,
      false,
    ),
  ];
  const open = Boolean(given.baseline || mappings.length || rules.length || layout.length);
  const content = [
    field(t("Target"), choices.target, t("The run under suspicion.")),
    field(t("Golden"), choices.golden, t("The run that you trust.")),
    h("details", { open }, h("summary", t("Baseline, mappings and rules")), further),
  ];
  openForm(t("Compare runs"), content, t("Compare"), () => {
    const ids = Object.entries(choices).map(([role, { value }]) => [
      role,
      value ? Number(value) : null,
    ]);
    return startAndOpen("comparisons", {
      ...Object.fromEntries(ids),
      mappings,
      rules: rules[0] ?? null,
      layout: layout[0] ?? null,
      use_project_rules: useRules.checked,
    });
  });
}

/** `groups` are pairs of a project and its runs. */
function runSelect(title, options, groups, chosen) {
  const element = select(title, options);
  const option = ({ id, name }) => h("option", { value: id }, `${name} (#${id})`);
  element.append(...groups.map(([label, runs]) => h("optgroup", { label }, runs.map(option))));
  return Object.assign(element, { value: chosen ?? "" });
}

/** Keeps `files` up to date with what the user adds and removes. */
function filesField(title, hint, files, multiple) {
  const list = h(".actions");
  const remove = (place) => files.splice(place, 1) && draw();
  const draw = () =>
    fill(
      list,
      files.map(({ label }, place) =>
        chip(
          label,
          iconButton("close", t("Remove {name}", { name: label }), () => remove(place)),
        ),
      ),
    );
  const onchange = async ({ target: input }) => {
    const chosen = [...input.files];
    input.value = "";
    const read = await Promise.all(chosen.map(readOnServer));
    if (!multiple) files.length = 0;
    files.push(...read);
    draw();
  };
  draw();
  const input = h("input.offscreen", { type: "file", multiple, onchange, "aria-label": title });
  return h(
    ".field",
    h("span", title),
    h(".spread", h("label.button", t("Choose…"), input), list),
    h("small", hint),
  );
}

/** The server decodes it as the command line would. */
function readOnServer(file) {
  const body = new FormData();
  body.set("file", file);
  return request("POST", "/comparisons/option-files", { body });
}
