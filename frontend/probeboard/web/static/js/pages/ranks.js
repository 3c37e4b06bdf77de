import { detailsPanel } from "../explorer/details.js";
import { Source } from "../explorer/source.js";
import { linkedVerdict, scrollToCalls } from "../explorer/suspects.js";
import { attachInspector } from "../inspector/inspector.js";
import { CollectivesTable, collectivesFile } from "../ranks/collectives.js";
import { analysisPage } from "../shared/analysis-page.js";
import { getTranslated } from "../shared/api.js";
import { tip } from "../shared/chart.js";
import { context, t } from "../shared/context.js";
import { card, h, muted, select } from "../shared/dom.js";
import { number } from "../shared/format.js";
import { heatmap } from "../shared/heatmap.js";
import { Panel, empty } from "../shared/panel.js";
import { state, update, watch } from "../shared/state.js";

let shown; // the map and the collectives of the step in view

analysisPage({
  downloads: () => {
    const link = h(
      "a",
      { href: "#", download: "collectives.csv" },
      t("This step's collectives (CSV)"),
    );
    link.onclick = () => void (link.href = collectivesFile(shown));
    return link;
  },
  async draw({ run, result }) {
    shown = result;
    if (!state.step && !result.suspects.length) update({ step: result.step });
    const source = await new Source(`/runs/${run}`, { target: run }, result.suspects).open();
    attachInspector(source);
    const [map, collectives] = [new Panel(), h(".stack.scrolling")];
    const fetch = () =>
      Number(state.step) === result.step
        ? result
        : getTranslated(`${context.path}/steps/${state.step}`);
    const table = new CollectivesTable(source);
    collectives.append(table.element);
    watch(["step"], () => {
      table.element.inert = true;
      map.load(fetch, (view) => {
        table.show((shown = view));
        table.element.inert = false;
        source.dispatchEvent(new Event("actions"));
        return view.map?.modules.length
          ? rankMap(source, view)
          : empty(t("There are no values to draw."));
      });
    });
    const key = muted(t("The root mean square of each output. ◆ marks an outlier."));
    const details = detailsPanel(source, ({ node }) => peerChoice(source, shown, node.name));
    return [
      linkedVerdict(source, result),
      card(t("Modules by rank"), [key, stepPicker(source, result)], map.element),
      h(".split", collectives, details),
    ];
  },
});

/** Each step says how far its oddest rank is from its peers. Moving keeps the selected call. */
function stepPicker(source, { steps }) {
  const briefs = new Map(steps.map((brief) => [brief.step, brief]));
  const options = [...new Set(source.snapshots.map(({ step }) => step))].map((step) => {
    const { has_finding: hasFinding, widest_ratio: ratio } = briefs.get(step) ?? {};
    const apart = Number(ratio) >= 2 && `· ${number(ratio)}×`;
    return [step, [t("Step {n}", { n: step }), apart, hasFinding && "◆"].filter(Boolean).join(" ")];
  });
  const move = async (step) => {
    const there = source.snapshots.filter((one) => `${one.step}` === step);
    const { rank } = there.find((one) => `${one.rank}` === state.rank) ?? there[0];
    const call = (await source.detail().catch(() => null))?.node.name;
    await source.goTo({ step, rank, call }, { push: true });
  };
  const picker = select(t("Step"), options, null, move);
  watch(["step"], () => (picker.value = state.step));
  return picker;
}

function rankMap(source, { step, map: { modules, calls, ranks, magnitudes, outliers } }) {
  return heatmap({
    title: t("Modules by rank"),
    rows: modules,
    columns: ranks.map(String),
    values: magnitudes,
    rowHeight: 14,
    names: { x: t("Rank") },
    text: (row, column) => (outliers[row][column] ? "◆" : undefined),
    describe: (row, column) =>
      tip(modules[row], [t("Rank"), ranks[column]], [t("Output"), number(magnitudes[row][column])]),
    onClick: async (row, column) => {
      await source.goTo({ step, rank: ranks[column], call: calls[row] }, { push: true });
      scrollToCalls();
    },
  });
}

/** A collective's counterpart may have another name, as a send's does. Other calls keep theirs. */
function peerChoice(source, result, call) {
  const [step, rank] = [state.step, state.rank].map(Number);
  const isHere = (member) => member.rank === rank && member.call === call;
  const group =
    step === result.step && result.collectives.find(({ members }) => members.some(isHere));
  const peers = group
    ? group.members
    : source.snapshots.filter((one) => one.step === step).map((one) => ({ ...one, call }));
  const options = peers.map((peer, place) => [place, t("Rank {n}", { n: peer.rank })]);
  const here = peers.findIndex((peer) => peer.rank === rank);
  return select(t("Go to its counterpart on another rank"), options, here, (place) =>
    source.goTo({ step, ...peers[place] }, { push: true }),
  );
}
