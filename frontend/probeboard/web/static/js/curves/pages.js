// The content of the pages on monitored runs: one run with its health, or two side by side.

import { get, getTranslated, isActive, patiently, pause } from "../shared/api.js";
import { context, t } from "../shared/context.js";
import { button, captioned, h, muted, select } from "../shared/dom.js";
import { badge, extent, labelled } from "../shared/labels.js";
import { refill, refillIfChanged } from "../shared/refill.js";
import { state, update, watch } from "../shared/state.js";
import { verdictCard } from "../shared/verdict.js";
import { agreementCard, rankMapCard, stepMapCard } from "./maps.js";
import { layerCard, scalarCard } from "./trends.js";
import { View, isSame } from "./view.js";

const POLL_MILLISECONDS = 2000;
const MAX_REST = 10_000;

/** Without a `result`, or once the run has outgrown it, the present one is fetched. */
export async function healthContent(id, result) {
  const judge = () =>
    getTranslated(`/runs/${id}/health`).then((now) => ({
      ...now.result,
      headline: now.headline.text,
    }));
  result ??= await judge();
  const [view, verdict] = [await new View({ target: id }, result.suspects).open(), h("")];

  async function follow() {
    for (let isFirst = true; ; isFirst = false) {
      const began = performance.now();
      const run = await patiently(() => get(`/runs/${id}`));
      if (!isFirst) await view.refresh();
      if (!isFirst || view.catalogue.steps !== result.steps) {
        const hadSuspects = view.suspects.length > 0;
        ({ suspects: view.suspects } = result = await patiently(judge));
        if (!hadSuspects && view.suspects.length) update({ suspect: 1 });
      }
      showVerdict(run.live);
      if (!run.live && !isActive(run)) return;
      // A long run leaves the server time to rest.
      await pause(POLL_MILLISECONDS + Math.min(3 * (performance.now() - began), MAX_REST));
    }
  }

  function showVerdict(isLive) {
    refillIfChanged(verdict, [result, isLive], () => {
      const card = selectingVerdict(view, result, [isLive && badge("live"), muted(extent(result))]);
      card.append(...result.notes.map(({ text }) => h("p.hint", text)));
      return card;
    });
  }

  watch(["suspect"], () => verdict.firstChild?.highlight((one) => isSame(one, view.suspect)));
  showVerdict(false);
  follow().catch((error) => {
    showVerdict(false);
    verdict.firstChild.append(h("p.hint.problem", { role: "alert" }, error.message));
  });
  return [
    verdict,
    ...curves(view),
    stepMapCard(view),
    view.catalogue.ranks.length > 1 && rankMapCard(view),
  ];
}

export async function comparisonContent({ target, golden, result }) {
  const view = await new View({ target, golden }, result.suspects).open();
  const verdict = selectingVerdict(view, result);
  watch(["suspect"], () => verdict.highlight((one) => isSame(one, view.suspect)));
  get(`${context.path}/freshness`).then(({ has_changed }) => {
    const notice = t("A run has changed since this verdict. The curves show it as it is now.");
    if (has_changed) verdict.append(h("p.hint", { role: "status" }, notice));
  });
  return [verdict, ...curves(view), agreementCard(view, context.path)];
}

function selectingVerdict(view, result, aside) {
  const onSelect = (suspect) => view.goTo(suspect, { push: true });
  const card = verdictCard(result, { onSelect, aside });
  card.highlight((one) => isSame(one, view.suspect));
  return card;
}

function curves(view) {
  const controls = h(".spread");
  view.follow(["quantity", "statistic", "first", "last"], () => {
    const { ranks } = view.catalogue;
    const shown = JSON.stringify([
      ranks,
      view.rank,
      view.quantities,
      view.statistics,
      view.measure,
      state.first,
    ]);
    if (controls.dataset.shown === shown) return; // a live run must not close an open list
    controls.dataset.shown = shown;
    refill(
      controls,
      captioned(
        select(t("Quantity"), view.quantities, view.quantity, (quantity) => update({ quantity })),
      ),
      captioned(
        select(t("Statistic"), labelled(view.statistics), view.statistic, (statistic) =>
          update({ statistic }),
        ),
      ),
      ranks.length > 1 &&
        select(
          t("Rank"),
          ranks.map((rank) => [rank, t("Rank {n}", { n: rank })]),
          view.rank,
          (rank) => update({ rank }),
        ),
      state.first &&
        button(t("Show all steps"), () => update({ first: null, last: null }, { push: true })),
    );
  });
  const cards = [
    view.scalars.length > 0 && scalarCard(view),
    view.quantity && layerCard(view),
  ].filter(Boolean);
  return [controls, h(cards.length > 1 ? ".halves" : "", cards)];
}
