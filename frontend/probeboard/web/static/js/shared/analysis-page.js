// The frame of a page for one job: its title, then its progress, its failure or its result.

import {
  apiUrl,
  getTranslated,
  isActive,
  leaveFor,
  patiently,
  pause,
  request,
  respond,
} from "./api.js";
import { context, may, t, url } from "./context.js";
import { openForm } from "./dialog.js";
import { button, copy, fill, h, icon, menu, oneAtATime, toast } from "./dom.js";
import { count } from "./format.js";
import { badge } from "./labels.js";
import { Panel } from "./panel.js";
import { refill } from "./refill.js";

export const runLink = (id, name) => h("a", { href: url(`/runs/${id}`) }, name);

export const copyLinkButton = () =>
  button([icon("link"), t("Copy link")], () => copy(location.href));

/** A browser would show no reason for a refusal, so the page asks first. */
export function download(text, path, name = "") {
  const href = apiUrl(path);
  const onclick = oneAtATime(async (event) => {
    event.preventDefault();
    toast(t("Preparing the file…"));
    await (await respond("GET", path)).body.cancel();
    h("a", { href, download: name }).click();
  });
  return h("a", { href, onclick }, text);
}

export const cancelButton = (path, changed, style = "link") =>
  may("write") && button(t("Cancel"), () => request("POST", `${path}/cancel`).then(changed), style);

/** In place of a result, for a job that failed or was cancelled. */
export const endedCard = ({ status, error }) =>
  h(".card.empty", { role: "alert" }, badge(status), h("p", error ?? t("It was cancelled.")));

export function titleBar(title, actions) {
  return h(".title-bar", h("h1", title), h(".actions", actions));
}

/**
 * `draw(analysis)` gives the content once there is a result, and may be async.
 * `title`, `actions` and `downloads` are functions of the analysis too.
 */
export function analysisPage({ draw, title = titleOfRun, actions, downloads }) {
  const [heading, body] = [h(""), new Panel(".stack")];
  fill(document.querySelector("main"), heading, body.element);

  function showTitle(analysis) {
    const json = download("JSON", context.path, `${context.path.slice(1).replace("/", "-")}.json`);
    const files =
      analysis.result && menu([icon("download"), t("Download")], [downloads?.(analysis), json]);
    const more =
      may("write") && menu(icon("more"), button(t("Delete…"), confirmDeletion), t("More"));
    refill(
      heading,
      titleBar(title(analysis), [actions?.(analysis), copyLinkButton(), files, more]),
    );
  }

  async function finished() {
    const progress = h("p.spread", { role: "status" });
    const waiting = h(".card.empty", progress, cancelButton(context.path, null, ""));
    for (let delay = 100; ; delay = Math.min(delay * 1.5, 1500)) {
      const analysis = await patiently(() => getTranslated(context.path));
      if (!heading.firstChild || !isActive(analysis)) showTitle(analysis);
      if (analysis.result)
        return draw({
          ...analysis,
          result: { ...analysis.result, headline: analysis.headline.text },
        });
      if (!isActive(analysis)) return endedCard(analysis);
      fill(progress, jobProgress(analysis), analysis.error);
      if (!waiting.isConnected) fill(body.element, waiting);
      await pause(delay);
    }
  }

  body.load(finished, (content) => content);
}

export function jobProgress({ status, progress: { done, total } }) {
  const bar = h("progress", {
    "aria-label": t("Progress"),
    max: total || 1,
    value: total ? done : null,
  });
  return h("span.progress", badge(status), bar, total > 0 && `${count(done)} / ${count(total)}`);
}

const titleOfRun = (analysis) => [
  h("span.muted", `${context.analyses[context.kind].title} · `),
  runLink(analysis.run, analysis.run_name),
];

function confirmDeletion() {
  const remove = () => request("DELETE", context.path).then(() => leaveFor("/"));
  openForm(
    t("Delete this analysis?"),
    h("p", t("Its runs and their notes stay.")),
    t("Delete"),
    remove,
    "danger",
  );
}
