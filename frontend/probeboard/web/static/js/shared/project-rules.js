// @ts-check
// A project's rules: making one of a suspect that is expected, and listing them.

import { download } from "./analysis-page.js";
import { get, request, startAndOpen } from "./api.js";
import { context, may, t, url } from "./context.js";
import { openForm } from "./dialog.js";
import { card, field, folded, h, iconButton, muted, select, toast } from "./dom.js";
import { percent, time } from "./format.js";
import { label } from "./labels.js";

/**
 * @typedef {object} Rule
 * @property {string | null} module
 * @property {string | null} operator
 * @property {string | null} name
 * @property {string | null} phase
 * @property {number | null} tolerance null to ignore
 * @typedef {Rule & { id: number, reason: string, created_at: string }} ProjectRule
 */

const SELECTORS = /** @type {const} */ (["module", "operator", "name", "phase"]);

/** @param {Rule} rule */
function describe(rule) {
  const patterns = SELECTORS.filter((key) => rule[key]).map((key) => `${key}: ${rule[key]}`);
  const effect =
    rule.tolerance === null ? label("ignore") : `${t("tolerance")} ${percent(rule.tolerance)}`;
  return [h("code", patterns.join(", ")), " ", h("strong", effect)];
}

/**
 * For a comparison's verdict, which must not pass by a rule that nobody sees.
 * @param {{ project: string, project_rules: Rule[] }} comparison
 */
export function rulesInUse({ project, project_rules: rules }) {
  if (!rules.length) return null;
  const edit = h("a", { href: url("/history", { project }) }, t("See the project's rules"));
  const items = [...rules.map(describe), edit].map((content) => h("li", content));
  const title = t("Project rules in use ({count})", { count: rules.length });
  const element = folded(title, h("ul", items));
  element.classList.add("harmless");
  return element;
}

/**
 * On a comparison's page.
 * @param {string} project
 * @param {number} index of the suspect
 * @param {string} reason
 */
export async function openRuleForm(project, index, reason) {
  const draft = /** @type {Rule} */ (await get(`${context.path}/suspects/${index}/rule`));
  const titles = { module: t("Module"), operator: t("Operator"), name: t("Call") };
  const patterns = /** @type {const} */ (["module", "operator", "name"])
    .filter((key) => draft[key])
    .map((key) => ({ key, input: h("input", { value: draft[key], required: true }) }));
  const size = h("input", { type: "number", min: 0, step: "any", required: true });
  size.value = draft.tolerance === null ? "" : Number((100 * draft.tolerance).toPrecision(2));
  const sized = field(t("Tolerance (%)"), size, t("Twice the largest error that it shows here."));
  const effects = [
    ["allow", t("Allow an error up to a tolerance")],
    ["ignore", t("Ignore it, however large")],
  ];
  const showSize = () => (sized.hidden = size.disabled = effect.value === "ignore");
  const effect = select(t("Effect"), effects, size.value === "" ? "ignore" : "allow", showSize);
  showSize();
  const why = h("input", { value: reason.replace(/\s+/g, " ").slice(0, 2000), maxLength: 2000 });
  const again = h("input", { type: "checkbox", checked: true });
  const content = [
    h("p.muted", t("Every later comparison in {project} will use it.", { project })),
    patterns.map(({ key, input }) => field(titles[key], input, t("* stands for any text."))),
    field(t("Effect"), effect, null),
    sized,
    field(t("Why it is expected"), why, null),
    h("label.check", again, t("Compare these runs again now")),
  ];
  openForm(t("Make it a project rule"), content, t("Save"), async () => {
    const json = {
      project,
      ...Object.fromEntries(patterns.map(({ key, input }) => [key, input.value.trim()])),
      tolerance: size.disabled ? null : Number((size.valueAsNumber / 100).toPrecision(12)),
      reason: why.value,
    };
    await request("POST", "/project-rules", { json });
    if (again.checked) await startAndOpen("comparisons", { pairs: {} }, `${context.path}/rerun`);
    else toast(t("Saved"));
  });
}

/**
 * @param {string} project
 * @param {ProjectRule[]} rules
 * @param {() => unknown} changed
 */
export function rulesCard(project, rules, changed) {
  /** @param {ProjectRule} rule */
  const item = (rule) => {
    const remove = () => request("DELETE", `/project-rules/${rule.id}`).then(changed);
    const warning = [h("p", describe(rule)), h("p", t("Earlier comparisons keep their verdicts."))];
    const confirm = () => openForm(t("Delete this rule?"), warning, t("Delete"), remove, "danger");
    return h(
      "li",
      { "data-key": rule.id },
      h("", h("p", describe(rule)), h("p", rule.reason, " ", muted(time(rule.created_at)))),
      may("write") && iconButton("close", t("Delete this rule?"), confirm),
    );
  };
  const file = download("rules.yaml", `/project-rules.yaml?${new URLSearchParams({ project })}`);
  const hint = t("Mark a comparison's suspect as expected, and it can become a rule here.");
  return rules.length
    ? card(t("Project rules"), file, h("ul.rules", rules.map(item)))
    : card(t("Project rules"), null, h("p.hint", hint));
}
