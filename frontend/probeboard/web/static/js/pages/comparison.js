import { explorer } from "../explorer/explorer.js";
import { NO_FILTERS } from "../explorer/filters.js";
import { handPairing } from "../explorer/pairing.js";
import { profileCard } from "../explorer/profile.js";
import { Source } from "../explorer/source.js";
import { linkedVerdict, scrollToCalls } from "../explorer/suspects.js";
import { tokenCard } from "../explorer/token-map.js";
import { attachInspector } from "../inspector/inspector.js";
import { analysisPage, download, runLink } from "../shared/analysis-page.js";
import { get } from "../shared/api.js";
import { context, may, t } from "../shared/context.js";
import { button, card, h, muted } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { chip, label } from "../shared/labels.js";
import { openRuleForm, rulesInUse } from "../shared/project-rules.js";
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
    may("write") &&
    button(t("Run again…"), async () => {
      const { openCompareForm } = await import("../shared/compare-form.js");
      return openCompareForm({ ...comparison, ...(await get(`${path}/options`)) });
    }),
  downloads: ({ monitored }) =>
    monitored
      ? download("CSV", `${path}/export.csv`)
      : [
          download(t("HTML report"), `${path}/report.html?language=${context.language}`),
          download("CSV", `${path}/export.csv`),
          download("xlsx", `${path}/export.xlsx`),
          download(t("Mapping file"), `${path}/mapping.yaml`),
        ],
  async draw(comparison) {
    const { target, golden, monitored, project, result } = comparison;
    if (monitored) {
      const { comparisonContent } = await import("../curves/pages.js");
      return comparisonContent({ target, golden, result });
    }
    const source = await new Source(path, { target, golden }, result.suspects).open();
    source.isJoined = result.layout.length > 0 && result.layout[0].code !== "joined_by_token";
    const pairing = handPairing(source);
    attachInspector(source);
    const ruleButton = (suspect, note) => {
      const open = () => openRuleForm(project, result.suspects.indexOf(suspect), note.text);
      return may("write") && button(t("Make it a rule…"), open, "small");
    };
    const verdict = linkedVerdict(source, result, tally(result.counts), ruleButton);
    verdict.append(rulesInUse(comparison) ?? "");
    return [
      verdict,
      layoutCard(result),
      result.counts.matched > 0 && profileCard(source),
      result.by_token && tokenCard(source, result),
      explorer(source, pairing.actions),
      pairing.bar,
    ];
  },
});

const layoutCard = ({ layout }) =>
  layout.length > 0 &&
  card(
    t("Layout that was assumed"),
    layout[0].code !== "joined_by_token" &&
      muted(t("Each step's ranks are joined, and shown as one process.")),
    h(
      "ul.padded",
      layout.map(({ text }) => h("li", text)),
    ),
  );

function tally(counts) {
  const list = async (status, show) => {
    const place = await get(`${path}/first`, { status });
    update({ ...NO_FILTERS, ...place, show, view: "table", from: null, to: null }, { push: true });
    scrollToCalls();
  };
  const filter = (name, show) =>
    counts[name] > 0 &&
    button(`${count(counts[name])} ${label(name)}`, () => list(name, show), "link");
  return h(
    ".spread",
    muted(t("{count} values matched", { count: count(counts.matched) })),
    filter("target_only", "unmatched"),
    filter("golden_only", "unmatched"),
    filter("unreadable", "unreadable"),
  );
}
