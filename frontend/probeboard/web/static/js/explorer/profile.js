// A figure along the order of execution, on a log axis, against the bound it should stay under.

import { legend, tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { button, card, fill, h } from "../shared/dom.js";
import { isNonfinite, number, percent } from "../shared/format.js";
import { label, moduleName } from "../shared/labels.js";
import { Panel, empty } from "../shared/panel.js";
import { state, update, watch } from "../shared/state.js";
import { clearFiltersButton } from "./filters.js";
import { logScale } from "./log-scale.js";
import { ProfilePlot } from "./profile-plot.js";

/** The error of a comparison, or the magnitudes of a run. */
export function profileCard(source) {
  const { isComparison } = source;
  const largest = source.isCheckpoint
    ? t("Largest weight of each module")
    : t("Largest output along execution");
  const [title, measure, bound, format] = isComparison
    ? [t("Error along execution"), label("error"), t("tolerance"), percent]
    : [largest, label("magnitude"), t("the dtype's maximum"), number];
  const plot = new ProfilePlot(title, {
    hasBand: isComparison,
    format,
    describe: (point) =>
      tip(
        moduleName(point),
        [t("Call"), point.name],
        [measure, format(point.value)],
        [bound, format(point.bound)],
      ),
    onClick: ({ node }) => update({ node }),
    onZoom: (from, to) => update({ from, to }, { push: true }),
  });
  const [panel, key, hint] = [new Panel(".profile"), h(""), h("span.legend.zoom-hint")];

  function draw({ points }) {
    if (!points.length) return empty(t("There are no values to draw."), clearFiltersButton());
    const scale = logScale(points, isComparison);
    const hasBound = points.some(scale.showsBound);
    // What float32 holds may lie above a drawn float16 limit, and must not seem to break it.
    const plain = (point) =>
      isComparison || !hasBound || scale.showsBound(point) ? "plain" : "wide";
    const marked = points.map((point) => ({
      ...point,
      look: lookOf(source, point) ?? plain(point),
    }));
    const has = (look) => marked.some((point) => point.look === look);
    plot.show(marked, scale);
    fill(
      key,
      legend([
        ...["born", "inherited", "nonfinite"].filter(has).map((look) => [look, label(look)]),
        isComparison && ["plain", t("within tolerance")],
        has("wide") && ["wide", t("a wider dtype")],
        hasBound && [isComparison ? "band" : "limit", bound],
      ]),
    );
    return plot.element;
  }

  watch(["step", "rank", "micro_step", "phase", "from", "to"], () => {
    const { micro_step, phase, from, to } = state;
    const query = { micro_step, phase, after: from && from - 1, before: to && Number(to) + 1 };
    const reset = button(t("Reset zoom"), () => update({ from: null, to: null }), "link");
    fill(hint, to ? reset : t("Drag to zoom"));
    panel.load(() => source.get("/profile", query), draw);
  });
  watch(["node"], () => plot.select(Number(state.node)));
  return card(title, [key, hint], panel.element);
}

function lookOf(source, { status, value, name }) {
  if (source.isComparison) return ["born", "inherited"].includes(status) ? status : null;
  if (source.suspects.some((suspect) => source.isAt(suspect, name))) return "born";
  return isNonfinite(value) ? "nonfinite" : null;
}
