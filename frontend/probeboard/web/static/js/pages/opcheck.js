import { detailsPanel } from "../explorer/details.js";
import { Source } from "../explorer/source.js";
import { scrollToCalls } from "../explorer/suspects.js";
import { attachInspector } from "../inspector/inspector.js";
import { operatorsCard } from "../opcheck/operators.js";
import { verdictOfCall } from "../opcheck/call.js";
import { analysisPage, download } from "../shared/analysis-page.js";
import { context, t } from "../shared/context.js";
import { button, h, icon, muted } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { verdictCard } from "../shared/verdict.js";

analysisPage({
  downloads: () => [
    download(t("Results (CSV)"), `${context.path}/result.csv`),
    download(t("Details (CSV)"), `${context.path}/details.csv`),
  ],
  async draw({ run, result }) {
    const calls = result.operators.flatMap((group) => group.worst);
    // A suspect's `call` is its operator. The call's own name begins that of its slot, if it has one.
    const callOf = (suspect) =>
      suspect.slot
        ? { ...suspect, call: suspect.slot.split(".output.")[0] }
        : result.operators.find(({ operator }) => operator === suspect.call).worst[0];
    const starts = [...result.suspects.map(callOf), ...calls];
    const source = await new Source(`/runs/${run}`, { target: run }, starts).open();
    source.isOperatorCheck = true;
    attachInspector(source);
    const verdict = verdictCard(result, {
      onSelect: (suspect) => source.goTo(callOf(suspect), { push: true }).then(scrollToCalls),
      actions: (suspect) =>
        suspect.slot &&
        button([icon("zoom"), t("Inspect")], () => source.inspect(callOf(suspect)), "small"),
      aside: muted(tally(result.calls)),
    });
    source.watchCall((isSelected) => verdict.highlight((suspect) => isSelected(callOf(suspect))));
    const right = h(".call", verdictOfCall(source, calls), detailsPanel(source));
    return [verdict, h(".split", operatorsCard(source, result.operators), right)];
  },
});

const tally = ({ passed, failed, unchecked }) =>
  t("Calls: {passed} passed, {failed} failed, {unchecked} unchecked", {
    passed: count(passed),
    failed: count(failed),
    unchecked: count(unchecked),
  });
