import { healthContent } from "../curves/pages.js";
import { explorer } from "../explorer/explorer.js";
import { profileCard } from "../explorer/profile.js";
import { Source } from "../explorer/source.js";
import { attachInspector } from "../inspector/inspector.js";
import {
  analysisButtons,
  compareButton,
  describeRun,
  isMonitored,
  isOperatorCheck,
  runState,
  upkeepButtons,
} from "../runs/actions.js";
import { analysisList } from "../runs/analysis-list.js";
import { copyLinkButton, endedCard, titleBar } from "../shared/analysis-page.js";
import { getTranslated, isActive, pause } from "../shared/api.js";
import { context, t, url } from "../shared/context.js";
import { fill, folded, h, icon, menu, muted, table } from "../shared/dom.js";
import { badge, chip } from "../shared/labels.js";
import { Panel } from "../shared/panel.js";
import { warningList } from "../shared/verdict.js";

const [title, facts, folds] = [h(""), h("p.padded.spread"), h(".folds")];
const [analyses, body] = [h(".folds"), new Panel(".stack")];
const about = h("section.card.about-run", { hidden: true }, facts, folds, analyses);
fill(document.querySelector("main"), title, h(".stack", about, body.element));

const isGrowing = (run) => run.live || isActive(run);
const shown = new Map();

/** A live run is asked about again and again, which must not close a menu or a fold. */
function show(element, data, draw) {
  if (shown.get(element) !== JSON.stringify(data)) fill(element, draw());
  shown.set(element, JSON.stringify(data));
}

async function refreshHeading() {
  const run = await getTranslated(context.path);
  const { name, project, tags, pinned, environment, warnings } = run;
  show(title, [name, project, tags, pinned, run.analyses, run.steps > 0], () => {
    const upkeep = upkeepButtons(run, refreshHeading, () => location.assign(url("/")));
    const more = menu(icon("more"), upkeep, t("More"));
    return titleBar(name, [analysisButtons(run), compareButton(run), copyLinkButton(), more]);
  });
  show(facts, run, () => [
    runState(run, refreshHeading),
    pinned && badge("pinned", t("pinned golden")),
    muted(describeRun(run)),
    tags.map((tag) => chip(tag)),
    run.steps > 0 && run.error && h("span.problem", run.error),
  ]);
  show(folds, [environment, warnings], () => {
    const rows = Object.entries(environment).map((pair) => pair.map((text) => h("code", text)));
    return [
      warningList(warnings),
      rows.length > 0 && folded(t("Environment"), table([t("Setting"), t("Value")], rows)),
    ];
  });
  about.hidden = !run.format && !isGrowing(run);
  return run;
}

async function showAnalyses(run) {
  const { items } = await getTranslated("/analyses", { run });
  const list = analysisList(items, () => showAnalyses(run));
  fill(
    analyses,
    items.length > 0 && folded(t("Analyses ({count})", { count: items.length }), list),
  );
}

/** A live run keeps gaining steps, which the selectors then offer. */
async function follow(source, run) {
  while (isGrowing(run)) {
    await pause(2000);
    try {
      const now = await refreshHeading();
      if (now.values !== run.values) await source.refreshSnapshots();
      run = now;
    } catch (error) {
      if (error.status > 0 && error.status < 500) throw error; // else the server may come back
    }
  }
}

async function content() {
  let run;
  while (!(run = await refreshHeading()).steps && !isMonitored(run) && isGrowing(run)) {
    fill(body.element, h(".card.empty", t("Nothing of it has been read yet.")));
    await pause(500);
  }
  showAnalyses(run.id);
  if (isMonitored(run)) return healthContent(run.id, null, refreshHeading);
  if (!run.steps)
    return run.status === "done"
      ? h(".card.empty", t("This run has no calls to browse."))
      : endedCard(run);
  const source = await new Source(context.path, { target: run.id }).open();
  source.isOperatorCheck = isOperatorCheck(run);
  attachInspector(source);
  follow(source, run);
  return [run.values > 0 && profileCard(source), explorer(source)];
}

body.load(content, (parts) => parts);
