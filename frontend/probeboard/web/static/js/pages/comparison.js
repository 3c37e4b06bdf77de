import { explorer } from "../explorer/explorer.js";
import { handPairing } from "../explorer/pairing.js";
import { profileCard } from "../explorer/profile.js";
import { Source } from "../explorer/source.js";
import { linkedVerdict, scrollToCalls } from "../explorer/suspects.js";
import { attachInspector } from "../inspector/inspector.js";
import { analysisPage, checkedDownload, runLink } from "../shared/analysis-page.js";
import { get } from "../shared/api.js";
import { context, t } from "../shared/context.js";
import { button, card, h, muted } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { chip, label } from "../shared/labels.js";
import { update } from "../shared/state.js";

const { path } = context;

analysisPage({
  title: (comparison) => [
    runLink(comparison.target, comparison.target_name),
    muted(` ${t("against")} `),
    runLink(comparison.golden, comparison.golden_name),
    comparison.baseline &&
      chip(`${label("baseline")} `, runLink(comparison.baseline, comparison.baseline_name)),
  ],
  actions: (comparison) =>
    button(t("Run again…"), async () => {
      const { openCompareForm } = await import("../shared/compare-form.js");
      return openCompareForm({ ...comparison, ...(await get(`${path}/options`)) });
    }),
  downloads: ({ monitored }) =>
    monitored
      ? checkedDownload("CSV", `${path}/export.csv`)
      : [
          checkedDownload(t("HTML report"), `${path}/report.html?language=${context.language}`),
          checkedDownload("CSV", `${path}/export.csv`),
          checkedDownload("xlsx", `${path}/export.xlsx`),
          checkedDownload(t("Mapping file"), `${path}/mapping.yaml`),
        ],
  async draw({ target, golden, monitored, result }) {
    if (monitored) {
      const { comparisonContent } = await import("../curves/pages.js");
      return comparisonContent({ target, golden, result });
    }
    const source = await new Source(path, { target, golden }, result.suspects).open();
    source.isJoined = result.layout.length > 0;
    const pairing = handPairing(source);
    attachInspector(source);
    return [
      linkedVerdict(source, result, tally(result.counts)),
      layoutCard(result),
      result.counts.matched > 0 && profileCard(source),
      explorer(source, pairing.actions),
      pairing.bar,
    ];
  },
});

const layoutCard = ({ layout }) =>
  layout.length > 0 &&
  card(
    t("Layout that was assumed"),
    muted(t("Each step's ranks are joined, and shown as one process.")),
    h(
      "ul.padded",
      layout.map(({ text }) => h("li", text)),
    ),
  );

function tally(counts) {
  const list = (show) => {
    update({ show, view: "table" }, { push: true });
    scrollToCalls();
  };
  const filter = (name, show) =>
    counts[name] > 0 && button(`${count(counts[name])} ${label(name)}`, () => list(show), "link");
  return h(
    ".spread",
    muted(t("{count} values matched", { count: count(counts.matched) })),
    filter("target_only", "unmatched"),
    filter("golden_only", "unmatched"),
    filter("unreadable", "unchecked"),
  );
}
