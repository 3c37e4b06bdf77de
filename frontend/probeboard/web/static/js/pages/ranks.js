import { detailsPanel } from "../explorer/details.js";
import { Source } from "../explorer/source.js";
import { linkedVerdict, scrollToCalls } from "../explorer/suspects.js";
import { attachInspector } from "../inspector/inspector.js";
import { collectivesCard, collectivesFile } from "../ranks/collectives.js";
import { analysisPage } from "../shared/analysis-page.js";
import { tip } from "../shared/chart.js";
import { t } from "../shared/context.js";
import { card, h, muted, select } from "../shared/dom.js";
import { number } from "../shared/format.js";
import { heatmap } from "../shared/heatmap.js";
import { state } from "../shared/state.js";

analysisPage({
  downloads: ({ result }) => collectivesFile(result),
  async draw({ run, result }) {
    const source = await new Source(`/runs/${run}`, { target: run }, result.suspects).open();
    attachInspector(source);
    const details = detailsPanel(source, ({ node }) => peerChoice(source, result, node.name));
    return [
      linkedVerdict(source, result),
      result.map?.modules.length > 0 && mapCard(source, result),
      h(".split", h(".stack.scrolling", collectivesCard(source, result)), details),
    ];
  },
});

function mapCard(source, { step, map: { modules, calls, ranks, magnitudes, outliers } }) {
  const map = heatmap({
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
  const key = t("Step {n}: the root mean square of each output. ◆ marks an outlier.", { n: step });
  return card(t("Modules by rank"), muted(key), map);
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
