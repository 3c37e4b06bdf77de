import { healthContent } from "../curves/pages.js";
import { explorer } from "../explorer/explorer.js";
import { profileCard } from "../explorer/profile.js";
import { Source } from "../explorer/source.js";
import { attachInspector } from "../inspector/inspector.js";
import { analysisButtons, compareButton, describeRun, isMonitored } from "../runs/actions.js";
import { copyLinkButton, jobProgress, titleBar } from "../shared/analysis-page.js";
import { everyItem, get, isActive, pause } from "../shared/api.js";
import { context, t } from "../shared/context.js";
import { fill, h, table } from "../shared/dom.js";
import { badge, chip } from "../shared/labels.js";
import { Panel, empty, problem } from "../shared/panel.js";
import { warningList } from "../shared/verdict.js";

const [heading, body] = [h(".stack"), new Panel(".stack")];
fill(document.querySelector("main"), h(".stack", heading, body.element));
const isGrowing = (run) => run.live || isActive(run);
let shown;

async function refreshHeading() {
  const run = await get(context.path);
  if (shown !== JSON.stringify(run)) {
    shown = JSON.stringify(run);
    const state = run.live ? badge("live") : isActive(run) && jobProgress(run);
    const settings = Object.entries(run.environment).map(([name, value]) => [
      name,
      h("code", value),
    ]);
    const environment =
      settings.length > 0 &&
      h(
        "details.folded",
        h("summary", t("Environment")),
        table([t("Setting"), t("value")], settings),
      );
    const about = h(
      "p.padded.spread",
      state,
      h("span.muted", describeRun(run)),
      run.tags.map((tag) => chip(tag)),
    );
    fill(
      heading,
      titleBar(run.name, [analysisButtons(run), copyLinkButton(), compareButton(run, "primary")]),
      h("section.card", about, environment, warningList(run.warnings)),
    );
  }
  return run;
}

/** A live run keeps gaining steps, which the selectors then offer. */
async function follow(source, run) {
  while (isGrowing(run)) {
    await pause(2000);
    const before = run.values;
    run = await refreshHeading();
    if (run.values === before) continue;
    source.snapshots = await everyItem(`${context.path}/snapshots`);
    source.dispatchEvent(new Event("snapshots"));
  }
}

async function content() {
  let run;
  while (!(run = await refreshHeading()).steps && !isMonitored(run) && isGrowing(run))
    await pause(500);
  if (isMonitored(run)) return healthContent(run.id, null, refreshHeading);
  if (!run.steps)
    return run.error ? problem(run.error) : empty(t("This run has no calls to browse."));
  const source = await new Source(context.path, { target: run.id }).open();
  attachInspector(source);
  follow(source, run);
  return [run.values > 0 && profileCard(source), explorer(source)];
}

body.load(content, (parts) => parts);
