// The calls on the left, as a tree, a table or a heatmap; the selected one on the right.

import { t } from "../shared/context.js";
import { boundSearch, boundSwitch, shortcut } from "../shared/controls.js";
import { h, iconButton, toast } from "../shared/dom.js";
import { state, update, watch } from "../shared/state.js";
import { CallList } from "./call-list.js";
import { detailsPanel } from "./details.js";
import { filterControls, filterQuery, isNarrowed, placeControls } from "./filters.js";
import { moduleHeatmap } from "./module-heatmap.js";

const VIEWS = [
  ["tree", t("Tree")],
  ["table", t("Table")],
  ["heatmap", t("Heatmap")],
];

export function explorer(source, callActions) {
  const [list, map] = [new CallList(source), moduleHeatmap(source)];
  const [previous, next] = [true, false].map((backwards) => () => jump(source, backwards));
  shortcut("p", previous);
  shortcut("n", next);
  const jumps = [
    iconButton("up", t("Previous finding (P)"), previous),
    iconButton("down", t("Next finding (N)"), next),
  ];
  const keys = h(
    "footer",
    h("span", t("Arrow keys move and fold · N and P go to findings · / searches")),
    list.tally,
  );
  const ofList = h(
    ".pane",
    h(
      ".toolbar",
      boundSearch("search", t("Search calls and modules")),
      filterControls(source),
      jumps,
    ),
    list.element,
    keys,
  );
  const ofMap = h(".pane", h(".toolbar", map.controls), map.element);
  watch(["view"], () => (ofMap.hidden = !(ofList.hidden = state.view === "heatmap")));
  const header = h("header", boundSwitch("view", t("View"), VIEWS), placeControls(source));
  return h(
    ".split",
    h("section.card.calls", { "aria-label": t("Calls") }, header, ofList, ofMap),
    detailsPanel(source, callActions),
  );
}

/** To the nearest call that the filter keeps; with no filter, to the nearest that is wrong. */
async function jump(source, backwards) {
  const wrong = source.isComparison
    ? { status: ["born", "inherited", "unreadable"] }
    : { nonfinite: true };
  const query = {
    ...(!isNarrowed() && wrong),
    ...filterQuery(),
    [backwards ? "before" : "after"]: state.node,
    reverse: backwards,
    limit: 1,
  };
  const [found] = (await source.get("/nodes", query)).items;
  if (found) update({ node: found.index });
  else toast(t("There are no more findings in that direction."));
}
