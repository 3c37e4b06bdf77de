// One value in depth, in a dialog over the page. `row` in the address opens it.

import { valueName } from "../explorer/values.js";
import { copyLinkButton, download } from "../shared/analysis-page.js";
import { t } from "../shared/context.js";
import { openDialog } from "../shared/dialog.js";
import { captioned, card, fill, h, icon, muted, select, snippet } from "../shared/dom.js";
import { errorFigure, shape } from "../shared/format.js";
import { badge, label, labelled, moduleName } from "../shared/labels.js";
import { Panel } from "../shared/panel.js";
import { state, update, watch } from "../shared/state.js";
import { summaryCards } from "./summary.js";
import { TensorMap } from "./tensor-map.js";
import { trendCard } from "./trend.js";

const CLOSED = {
  row: null,
  y: null,
  x: null,
  window: null,
  side: null,
  along: null,
  statistic: null,
};

export function attachInspector(source) {
  const map = new TensorMap(source);
  let dialog;
  watch(["row"], async () => {
    const detail = state.row && (await source.detail());
    const row = detail?.rows?.find(({ position }) => `${position}` === state.row);
    const previous = dialog;
    dialog = null;
    previous?.close();
    map.close();
    if (!row) return;
    const slot = row.target ?? row.golden;
    const title = [h("span.name", moduleName(detail.node)), muted(` · ${valueName(slot)}`)];
    const opened = (dialog = openDialog(title, content(source, detail, row, map), "inspector"));
    opened.addEventListener("close", () => opened === dialog && update(CLOSED));
  });
}

function content(source, detail, row, map) {
  const slot = row.target ?? row.golden;
  const saved = ["target", "golden"].filter((side) => row[side]?.has_tensor);
  const path = `/rows/${row.position}`;
  const downloads = saved.map((side) => {
    const text = [icon("download"), `${source.isComparison ? label(side) : t("tensor")}.npy`];
    const query = new URLSearchParams({ ...source.at, side });
    const link = download(text, `${source.path}${path}/tensor.npy?${query}`);
    return Object.assign(link, { className: "button" });
  });
  const facts = h(
    ".spread",
    source.isComparison && [badge(row.status), row.error !== null && h("strong", errorFigure(row))],
    h("code.muted", `${slot.name}  ${slot.dtype} ${shape(slot.shape)}`),
    h(".actions.last", copyLinkButton(), downloads),
  );
  const body = h(".stack", facts);
  const trend = trendCard(source, path);
  const lacksOne = saved.length < (row.target && row.golden ? 2 : 1);
  if (!saved.length) return fill(body, facts, h(".halves", captureCard(detail, source), trend));

  const [places, rest] = [new Panel(".stack"), h(".thirds")];
  let alone = null; // the side that is shown, where the two cannot be laid over each other
  const summary = () => source.get(`${path}/tensor`, { side: alone });
  const show = (side) => {
    alone = side;
    map.close();
    update({ y: null, x: null, window: null, along: null, side: null });
    places.load(summary, draw);
  };
  const draw = (found) => {
    if (!body.isConnected) return null; // closed meanwhile, and the map may show another tensor
    const { histogram, along, worst, flaws } = summaryCards(found, (index) =>
      map.showElement(index),
    );
    map.open(path, found);
    fill(rest, histogram, along, trend);
    const unlike = found.sides.length < saved.length && unlikeCard(row, found.sides[0], show);
    return [unlike, flaws, h(".two-to-one", map.element, worst), rest];
  };
  places.load(summary, draw);
  return fill(body, facts, places.element, lacksOne && captureCard(detail, source));
}

function unlikeCard(row, shown, show) {
  const [target, golden] = [row.target, row.golden].map(
    (one) => `${one.dtype} ${shape(one.shape)}`,
  );
  const cause = t(
    "The target is {target} and the golden tensor is {golden}. Their elements do not pair up, so each is shown alone.",
    { target, golden },
  );
  const choice = select(t("Show"), labelled(["target", "golden"]), shown, show);
  return h("section.card.padded.spread", h("p", { role: "note" }, cause), captioned(choice));
}

function captureCard({ node, target, golden }, { isComparison, isOperatorCheck, isJoined }) {
  const { step, rank } = target ?? golden;
  const [ranks, rankKey] = isJoined ? ["", ""] : [`, ranks=[${rank}]`, ` "rank": [${rank}],`];
  const [quoted, where] = [JSON.stringify, `steps=[${step}]${ranks}`];
  const advice = isOperatorCheck
    ? [
        h("p", t("To save this operator's tensors, check the run again with:")),
        snippet(`OpCheck("checks/tensors", save=[${quoted(node.operator)}],\n        ${where})`),
      ]
    : [
        h(
          "p",
          isComparison
            ? t("To save only this module's tensors, capture both runs again with:")
            : t("To save only this module's tensors, capture the run again with:"),
        ),
        snippet(
          `Probe(model, "dumps/tensors", tensors=[${quoted(node.module || node.name)}],\n      ${where})`,
        ),
        h("p.muted", t("With msprobe, in config.json:")),
        snippet(
          `"task": "tensor", "step": [${step}],${rankKey}\n"tensor": {"list": [${quoted(node.name)}]}`,
        ),
      ];
  if (!isJoined) return card(t("This tensor was not saved"), null, h(".padded.stack", advice));
  const cause = t(
    "A rank did not save its piece, or the pieces do not make the golden tensor in any known order. What each rank saved opens on its run's own page.",
  );
  return card(t("This tensor was not joined"), null, h(".padded.stack", h("p", cause), advice));
}
