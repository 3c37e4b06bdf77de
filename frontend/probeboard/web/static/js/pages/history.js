// @ts-check
// A project's runs against its golden run, one after another.

import { moduleMap, outcomeChart } from "../history/charts.js";
import { commitChip } from "../runs/actions.js";
import { verdictBadge } from "../runs/answers.js";
import { copyLinkButton, runLink, titleBar } from "../shared/analysis-page.js";
import { get, getTranslated, isActive, patiently, request } from "../shared/api.js";
import { may, t, url } from "../shared/context.js";
import { button, card, fill, h, muted, select, table } from "../shared/dom.js";
import { time } from "../shared/format.js";
import { badge, labelled, moduleName } from "../shared/labels.js";
import { Panel, empty } from "../shared/panel.js";
import { rulesCard } from "../shared/project-rules.js";
import { refillIfChanged } from "../shared/refill.js";
import { state as address, update, watch } from "../shared/state.js";

/** @typedef {import("../history/charts.js").History} History */
/** @typedef {import("../history/charts.js").Entry} Entry */

const POLL = { busy: 700, idle: 10_000 }; // milliseconds
const PHASES = ["forward", "backward", "optimizer"];

const state = /** @type {Record<string, string | undefined>} */ (address);
const project = state.project ?? "default";
const [summary, outcomes, runs, rules] = [h(""), h(""), h(""), h("")];
const map = new Panel();
const phases = select(t("Phase"), labelled(PHASES), null, (/** @type {string} */ phase) =>
  update({ phase }),
);
const hint = muted(t("Each module's worst call. ◆ marks where a difference is born."));
const mapCard = card(t("Modules by run"), [hint, phases], map.element);
const body = h(
  ".stack",
  { hidden: true },
  summary,
  outcomes,
  mapCard,
  h(".two-to-one", runs, rules),
);
const failure = h("");
const title = [muted(`${t("History")} · `), project];
const allRuns = h("a.button", { href: url("/", { project }) }, t("Runs"));
fill(document.querySelector("main"), titleBar(title, [allRuns, copyLinkButton()]), failure, body);

let [timer, drawn, latest] = [0, "", Symbol()];

async function refresh() {
  const [ticket, query] = [(latest = Symbol()), { project, cursor: state.cursor }];
  clearTimeout(timer);
  let isBusy = false;
  try {
    const [history, { items: expected }] = await patiently(() =>
      Promise.all([getTranslated("/history", query), get("/project-rules", { project })]),
    );
    if (ticket !== latest) return;
    draw(history);
    refillIfChanged(rules, expected, () => rulesCard(project, expected, refresh));
    isBusy = history.items.some((/** @type {Entry} */ one) => isActive(one.comparison ?? {}));
  } catch (error) {
    if (ticket !== latest) return;
    const { message } = /** @type {Error} */ (error);
    const way = h("a.button", { href: url("/") }, t("See all runs"));
    refillIfChanged(failure, message, () => h(".card", empty(h("p", message), way)));
    [failure.hidden, body.hidden] = [false, true];
  }
  timer = setTimeout(refresh, isBusy ? POLL.busy : POLL.idle);
}

/** @param {History} history */
function draw(history) {
  const { items } = history;
  const results = items.map(({ run, name, comparison }) => [
    run,
    name,
    comparison?.result && comparison,
  ]);
  const hasVerdicts = items.some(({ comparison }) => comparison?.result);
  [failure.hidden, body.hidden, outcomes.hidden] = [true, false, !hasVerdicts];
  refillIfChanged(summary, [history, state.cursor], () => summaryCard(history));
  refillIfChanged(runs, [history, state.cursor], () => runsCard(history));
  refillIfChanged(outcomes, results, () => {
    if (!hasVerdicts) return null;
    const { key, element } = outcomeChart(history);
    return card(t("Outcomes by run"), key, element);
  });
  const firstBad = items.find(({ run }) => run === history.first_bad);
  const wanted = [state.phase, firstBad?.comparison?.result.suspects[0]?.phase, "forward"];
  const phase = (phases.value = wanted.find((one) => PHASES.includes(one)));
  if (drawn === (drawn = JSON.stringify([results, phase]))) return;
  map.load(
    () => get("/history/heatmap", { project, cursor: state.cursor, phase }),
    (/** @type {any} */ cells) => {
      mapCard.hidden = !cells.rows.length && phase === "forward"; // monitored runs have no calls
      return moduleMap(history, cells);
    },
  );
}

/** @param {History} history */
function summaryCard(history) {
  const { items, golden } = history;
  const [bad, good] = [history.first_bad, history.last_good].map((id) =>
    items.find(({ run }) => run === id),
  );
  const last = items.findLast(({ comparison }) => comparison?.result);
  const verdict = (bad ?? last)?.comparison?.result.verdict ?? "inconclusive";
  const suspect = bad?.comparison?.result.suspects[0];
  const lacking = items.filter(({ comparison }) => comparison?.golden !== golden);
  const compare = async () => {
    for (const { run } of lacking) await request("POST", `/runs/${run}/checks`);
    await refresh();
  };
  /** @type {(text: string, entry: Entry) => HTMLElement} */
  const named = (text, entry) =>
    h(
      "span.spread",
      muted(text),
      h("a", { href: url(entry.comparison?.path) }, entry.name),
      commitChip(entry),
    );
  return h(
    `section.card.verdict.${verdict}`,
    { "aria-label": t("Verdict") },
    h(
      "header",
      last && badge(verdict),
      h("h2", headline(history, bad, last)),
      h(
        ".actions",
        golden !== null && [muted(t("pinned golden")), runLink(golden, history.golden_name)],
        golden !== null &&
          lacking.length > 0 &&
          may("write") &&
          button(t("Compare {count} run(s) with it", { count: lacking.length }), compare, "small"),
      ),
    ),
    suspect && h("p.doubt", h("code", h("strong", moduleName(suspect))), " ", suspect.reason),
    bad && h(".outcomes", good && named(t("Last good run"), good), named(t("First bad run"), bad)),
  );
}

/** @param {History} history @param {Entry | undefined} bad @param {Entry | undefined} last */
function headline({ golden, last_good: good }, bad, last) {
  if (bad)
    return good === null
      ? t("No run in view has passed, from {name} on.", bad)
      : t("The runs have diverged since {name}.", bad);
  if (last?.comparison?.result.verdict === "inconclusive")
    return t("The comparison of {name} proves too little.", last);
  if (last) return t("{name} agrees with the golden run.", last);
  return golden === null
    ? t("Pin a golden run, and every new run of the project is compared with it.")
    : t("No run has been compared with the golden run yet.");
}

/** @param {History} history */
function runsCard({ items, golden, first_bad: firstBad, next_cursor: cursor }) {
  const entries = items.toReversed();
  const rows = entries.map((entry) => {
    const { comparison } = entry;
    const suspect = comparison?.result?.suspects[0];
    const other = comparison && comparison.golden !== golden && comparison.golden_name;
    return [
      h(
        "p.spread",
        runLink(entry.run, entry.name),
        commitChip(entry),
        entry.run === firstBad && badge("born", t("First bad run")),
      ),
      muted(time(entry.created_at)),
      comparison
        ? h(
            ".answer",
            h(
              "a.spread",
              { href: url(comparison.path) },
              verdictBadge(comparison),
              suspect && h("code", moduleName(suspect)),
              other && muted(`${t("against")} ${other}`),
            ),
          )
        : muted(t("Not compared")),
    ];
  });
  const element = table([t("Run"), t("Added"), t("Verdict")], rows);
  entries.forEach(({ run }, place) => (element.tBodies[0].rows[place].dataset.key = run));
  const pages = [
    state.cursor &&
      button(t("Latest runs"), () => update({ cursor: null }, { push: true }), "link"),
    cursor && button(t("Earlier runs"), () => update({ cursor }, { push: true }), "link"),
  ];
  return card(t("Runs"), pages, rows.length ? element : empty(t("None")));
}

watch(["cursor", "phase"], refresh);
