import { detailsPanel } from "../explorer/details.js";
import { explorer } from "../explorer/explorer.js";
import { profileCard } from "../explorer/profile.js";
import { Source } from "../explorer/source.js";
import { linkedVerdict } from "../explorer/suspects.js";
import { attachInspector } from "../inspector/inspector.js";
import { analysisPage } from "../shared/analysis-page.js";
import { t, url } from "../shared/context.js";
import { button, card, fill, folded, h, muted, table } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { badge, moduleName, place } from "../shared/labels.js";
import { state } from "../shared/state.js";

const HOPS_IN_SIGHT = { all: 18, each: 4 }; // the ranks share them, but each has a few

analysisPage({
  async draw({ run, result }) {
    const source = await new Source(`/runs/${run}`, { target: run }, result.suspects).open();
    attachInspector(source);
    const harmless = result.harmless_count > 0 && harmlessCard(source, result);
    const top = [linkedVerdict(source, result), profileCard(source)];
    if (!result.suspects.length) return [top, harmless, explorer(source)];
    const inTree = () =>
      h(
        "a.button.small",
        { href: url(source.path, { ...source.at, node: state.node }) },
        t("Show in the tree"),
      );
    const left = h(".stack.scrolling", spreadCard(source, result), harmless);
    return [top, h(".split", left, detailsPanel(source, inTree))];
  },
});

/** That of the suspect which was selected last. */
function spreadCard(source, { suspects, spread, later_spreads: later }) {
  const [spreads, holder] = [[spread, ...later], h(".stack.lanes")];
  let shown, lanes;
  source.watchCall((isSelected) => {
    const reached = (hops) => hops?.some(isSelected);
    let place = suspects.findIndex(isSelected);
    if (place < 0 && !reached(spreads[shown])) place = spreads.findIndex(reached);
    if (place < 0) place = shown ?? 0;
    if (shown !== (shown = place))
      fill(holder, (lanes = lanesCard(source, suspects[place], spreads[place])));
    lanes.highlight(isSelected);
  });
  return holder;
}

/** A lane for each rank, in the order in which the values reached them. */
function lanesCard(source, birth, spread) {
  const title = [t("How it spread"), muted(` · ${moduleName(birth)}`)];
  if (!spread) {
    const hint = h("p.hint", t("This analysis followed only its first suspect. Run it again."));
    return Object.assign(card(title, null, hint), { highlight: () => null });
  }
  const hops = [
    birth,
    ...spread.filter(({ rank, call }) => rank !== birth.rank || call !== birth.call),
  ];
  const depths = new Map([[birth.rank, 0]]);
  for (const { rank, from_rank: sender } of hops)
    if (!depths.has(rank)) depths.set(rank, (depths.get(sender) ?? 0) + 1);

  const buttons = new Map();
  const stop = (hop) => {
    const arrives = hop.from_rank !== null && hop.from_rank !== undefined;
    const origin =
      hop === birth
        ? badge("born")
        : arrives && badge("inherited", t("from rank {rank}", { rank: hop.from_rank }));
    const name = origin ? hop.call : moduleName(hop);
    const element = button(
      [origin, h("span.name", name)],
      () => source.goTo(hop, { push: true }),
      "hop",
    );
    buttons.set(hop, element);
    return h("li", { title: hop.call }, element);
  };
  const lanes = [...depths].map(([rank, depth]) => {
    const stops = hops
      .filter((hop) => hop.rank === rank)
      .filter(isNews)
      .map(stop);
    const rest = stops.splice(Math.max(HOPS_IN_SIGHT.each, HOPS_IN_SIGHT.all / depths.size));
    const omitted = hops.reduce((sum, hop) => sum + ((hop.rank === rank && hop.omitted) || 0), 0);
    const more = h(
      "li",
      button(`+${rest.length}`, () => more.replaceWith(...rest), "link"),
    );
    const list = h(
      "ol",
      { style: { marginLeft: `${Math.min(depth, 6) * 28}px` } },
      stops,
      rest.length > 0 && more,
      omitted > 0 && h("li.muted", t("{count} more, not listed", { count: count(omitted) })),
    );
    return h(".lane", h("strong", t("Rank {n}", { n: rank })), list);
  });
  const element = card(title, muted(t("Step {n}", { n: birth.step })), lanes);
  element.classList.add("lanes");
  element.highlight = (isSelected) =>
    buttons.forEach((one, hop) => (one.ariaCurrent = isSelected(hop)));
  return element;
}

/** A module's backward call and its gradients would make two stops of one name. */
const isNews = (hop, place, lane) =>
  place < 2 || hop.from_rank !== null || moduleName(hop) !== moduleName(lane[place - 1]);

function harmlessCard(source, { harmless, harmless_count: total }) {
  const rows = harmless.map((site) => [
    [
      button(site.call, () => source.goTo(site, { push: true }), "link.name"),
      h("br"),
      muted(place(site)),
    ],
    site.reason,
  ]);
  const title = t("Harmless sources ({count})", { count: count(total) });
  return h("section.card", folded(title, table([t("Call"), t("Why it is harmless")], rows)));
}
