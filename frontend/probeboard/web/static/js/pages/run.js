import { healthContent } from "../curves/pages.js";
import { explorer } from "../explorer/explorer.js";
import { profileCard } from "../explorer/profile.js";
import { Source } from "../explorer/source.js";
import { attachInspector } from "../inspector/inspector.js";
import {
  analysisButtons,
  commitChip,
  compareButton,
  describeRun,
  isMonitored,
  isOperatorCheck,
  runState,
  upkeepButtons,
} from "../runs/actions.js";
import { analysisList } from "../runs/analysis-list.js";
import { answersOf } from "../runs/answers.js";
import { copyLinkButton, endedCard, titleBar } from "../shared/analysis-page.js";
import { getTranslated, isActive, leaveFor, patiently, pause } from "../shared/api.js";
import { context, t, url } from "../shared/context.js";
import { fill, folded, h, icon, menu, muted, table } from "../shared/dom.js";
import { badge, chip } from "../shared/labels.js";
import { Panel, problem } from "../shared/panel.js";
import { refill, refillIfChanged } from "../shared/refill.js";
import { warningList } from "../shared/verdict.js";

const [title, facts, folds] = [h(""), h("p.padded.spread"), h(".folds")];
const [analyses, body] = [h(".folds"), new Panel(".stack")];
const about = h("section.card.about-run", { hidden: true }, facts, folds, analyses);
const answers = h("section.card.padded", { hidden: true, "aria-label": t("Answers") });
fill(document.querySelector("main"), title, h(".stack", about, answers, body.element));

const isGrowing = (run) => run.live || isActive(run);
const isBusy = (run) => isGrowing(run) || run.answers.some(isActive);

let listed; // the answers as of the last list of analyses

async function refreshHeading() {
  const run = await getTranslated(context.path);
  const { name, project, tags, pinned, environment, warnings } = run;
  refillIfChanged(title, [name, project, tags, pinned, run.analyses, run.steps > 0], () => {
    const upkeep = upkeepButtons(run, refreshHeading, () => leaveFor("/"));
    const more = upkeep.some(Boolean) && menu(icon("more"), upkeep, t("More"));
    return titleBar(name, [analysisButtons(run), compareButton(run), copyLinkButton(), more]);
  });
  refillIfChanged(facts, run, () => [
    runState(run, refreshHeading),
    pinned && badge("pinned", t("pinned golden")),
    muted(describeRun(run)),
    h("a", { href: url("/", { project }) }, project),
    commitChip(run),
    tags.map((tag) => chip(tag)),
    run.steps > 0 && run.error && h("span.problem", run.error),
  ]);
  refillIfChanged(folds, [environment, warnings], () => {
    const rows = Object.entries(environment).map((pair) => pair.map((text) => h("code", text)));
    return [
      warningList(warnings),
      rows.length > 0 && folded(t("Environment"), table([t("Setting"), t("Value")], rows)),
    ];
  });
  // A monitored run's page has its health in full, and as it is now.
  const told = run.answers.filter(({ kind }) => kind !== "health");
  const answer =
    (told.length > 0 || !isMonitored(run)) &&
    answersOf({ ...run, answers: told }, refreshAll, null);
  refillIfChanged(answers, [told, Boolean(answer)], () => answer);
  answers.hidden = !answer;
  if (listed !== (listed = JSON.stringify(run.answers))) showAnalyses(run.id);
  about.hidden = !run.format && !isGrowing(run);
  return run;
}

async function showAnalyses(run) {
  const { items } = await patiently(() => getTranslated("/analyses", { run, checks: true }));
  const list = analysisList(items, () => showAnalyses(run));
  refill(
    analyses,
    items.length > 0 && folded(t("Analyses ({count})", { count: items.length }), list),
  );
}

/** A live run keeps gaining steps, which the selectors then offer. */
async function follow(run, source) {
  while (isBusy(run)) {
    await pause(run.live ? 2000 : 700);
    const now = await patiently(refreshHeading);
    if (source && now.values !== run.values) await patiently(() => source.refreshSnapshots());
    run = now;
  }
}

const refreshAll = async () => follow(await refreshHeading());

function showGone(error) {
  [about.hidden, answers.hidden] = [true, true];
  body.show(problem(error.message));
}

async function content() {
  let run;
  while (!(run = await patiently(refreshHeading)).steps && !isMonitored(run) && isGrowing(run)) {
    fill(body.element, h(".card.empty", t("Nothing of it has been read yet.")));
    await pause(500);
  }
  if (isMonitored(run)) {
    follow(run).catch(showGone);
    return healthContent(run.id, null);
  }
  if (!run.steps)
    return run.status === "done"
      ? h(".card.empty", t("This run has no calls to browse."))
      : endedCard(run);
  const source = new Source(context.path, { target: run.id });
  source.isOperatorCheck = isOperatorCheck(run);
  source.isCheckpoint = run.format === "checkpoint";
  await source.open();
  attachInspector(source);
  follow(run, source).catch(showGone);
  return [run.values > 0 && profileCard(source), explorer(source)];
}

body.load(content, (parts) => parts);
