import { analysisList } from "../runs/analysis-list.js";
import { runsTable, setAsideItems } from "../runs/runs-table.js";
import { FILTERS, uploader } from "../runs/uploader.js";
import { titleBar } from "../shared/analysis-page.js";
import { AWAY, get, getTranslated, isActive } from "../shared/api.js";
import { openCompareForm } from "../shared/compare-form.js";
import { context, may, t, url } from "../shared/context.js";
import { boundSearch, boundSelect } from "../shared/controls.js";
import { button, card, fill, h, iconButton, select, setOptions, snippet } from "../shared/dom.js";
import { bytes } from "../shared/format.js";
import { chip, labelled } from "../shared/labels.js";
import { empty, problem } from "../shared/panel.js";
import { refillIfChanged } from "../shared/refill.js";
import { state, update, watch } from "../shared/state.js";

const PAGE = 50;
const POLL = { busy: 700, idle: 5000 }; // milliseconds
const VERDICTS = ["diverged", "overflow", "failed", "inconclusive", "noise", "identical", "clean"];
const KEYS = [...FILTERS, "project"];

const [runs, analyses] = [h(".panel", { ariaBusy: true }), h("")];
const [chips, disk] = [h(".actions"), h("span.muted")];
const uploads = may("write") && uploader(refresh);
const setAside = h("ul.uploads", { "aria-label": t("Set aside") });
const compare = button(t("Compare…"), () => openCompareForm({ project: state.project }), "primary");
const projectChoice = select(t("Project"), [], null, (project) => update({ project }));
const historyLink = h("a.button", { hidden: true }, t("History"));
const lists = h(
  ".home",
  h(
    "section.card",
    { "aria-label": t("Runs") },
    h(
      "header",
      boundSearch("search", t("Search runs, verdicts and suspects")),
      projectChoice,
      boundSelect("verdict", t("Verdict"), [["", t("All verdicts")], ...labelled(VERDICTS)]),
      chips,
      h(".actions", disk),
    ),
    runs,
  ),
  h(".stack", h("section.card.projects", { hidden: true }), card(t("Analyses"), null, analyses)),
);
const histories = lists.querySelector(".projects");
const welcome = welcomeCard();
fill(
  document.querySelector("main"),
  h(
    ".stack",
    titleBar(t("Runs"), [historyLink, uploads && [uploads.buttons, compare]]),
    uploads.list,
    setAside,
    lists,
    welcome,
  ),
);

let [limit, latest, timer] = [PAGE];

async function refresh() {
  const ticket = (latest = Symbol());
  const query = { ...Object.fromEntries(KEYS.map((key) => [key, state[key]])), limit };
  clearTimeout(timer);
  let isBusy = false;
  try {
    const answers = await Promise.all([
      getTranslated("/runs", query),
      getTranslated("/analyses", { ...query, checks: Boolean(state.verdict) }),
      get("/projects"),
      get("/set-aside"),
    ]);
    if (ticket !== latest) return;
    draw(...answers);
    const jobs = answers.flatMap(({ items }) =>
      items.flatMap((one) => [one, ...(one.answers ?? [])]),
    );
    isBusy = jobs.some((job) => isActive(job) || job.live);
  } catch (error) {
    if (ticket !== latest) return;
    // While the server is away, a banner says that what was drawn may be out of date.
    if (!AWAY.includes(error.status) || !runs.firstChild)
      refillIfChanged(runs, error.message, () => problem(error.message, refresh));
  }
  runs.ariaBusy = false;
  timer = setTimeout(refresh, isBusy ? POLL.busy : POLL.idle);
}

function draw(runPage, analysisPage, { items: projects, free_bytes: free }, forgotten) {
  refillIfChanged(setAside, forgotten, () => setAsideItems(forgotten.items, refresh));
  const more = (page) =>
    page.next_cursor &&
    limit < 2000 &&
    h(
      "p.hint",
      button(t("Show more"), () => refresh((limit = Math.min(limit * 2, 2000))), "link"),
    );
  [welcome.hidden, lists.hidden, compare.disabled] = [
    projects.length > 0,
    !projects.length,
    !projects.length,
  ];
  const names = projects.map(({ name }) => name);
  const isGone = state.project && !names.includes(state.project);
  if (!runs.querySelector(".menu[open]"))
    refillIfChanged(runs, [runPage, isGone], () =>
      runPage.items.length
        ? [runsTable(runPage.items, refresh), more(runPage)]
        : nothingFound(isGone),
    );
  const isFiltered = KEYS.some((key) => state[key]);
  refillIfChanged(analyses, [analysisPage, isFiltered], () =>
    analysisPage.items.length
      ? [analysisList(analysisPage.items, refresh), more(analysisPage)]
      : empty(isFiltered ? t("No analysis matches.") : t("Comparisons and findings appear here.")),
  );
  const options = [...names, ...(isGone ? [state.project] : [])].map((name) => [name, name]);
  setOptions(projectChoice, [["", t("All projects")], ...options], state.project);
  refillIfChanged(chips, [state.tag, state.module], () => ["tag", "module"].map(filterChip));
  const inView = projects.filter(({ name }) => name === (state.project ?? name));
  historyLink.hidden = inView.length !== 1;
  historyLink.href = url("/history", { project: inView[0]?.name });
  const pinned = inView.length > 1 ? inView.filter(({ golden }) => golden !== null) : [];
  histories.hidden = !pinned.length;
  refillIfChanged(
    histories,
    pinned.map(({ name }) => name),
    () => [
      h("header", h("h2", t("History"))),
      h(
        "p.spread",
        pinned.map(({ name }) =>
          h("a", { href: url("/history", { project: name }), title: name }, name),
        ),
      ),
    ],
  );
  const used = inView.reduce((sum, one) => sum + one.disk_bytes, 0);
  disk.textContent = t("{used} used, {free} free", { used: bytes(used), free: bytes(free) });
}

const filterChip = (key) =>
  state[key] &&
  chip(
    h("span", state[key]),
    iconButton("close", t("Remove {name}", { name: state[key] }), () => update({ [key]: null })),
  );

function nothingFound(isGone) {
  const clear = () => update(Object.fromEntries(KEYS.map((key) => [key, null])), { push: true });
  const cause = isGone ? t("This project has no runs.") : t("No run matches.");
  return empty(cause, button(t("Show all runs"), clear));
}

function welcomeCard() {
  const code = [
    "from probeboard.collector import Probe",
    `with Probe(model, "dumps/first", server="${location.origin}${url("")}") as probe, probe.step():`,
    "    model(batch).loss.backward()",
  ];
  return h(
    "section.card.welcome",
    { hidden: true },
    h("h2", t("Capture your first run")),
    h(
      "p",
      t(
        "These three lines record one step of your model and send it here. Do it on both sides, then compare.",
      ),
    ),
    snippet(code.join("\n")),
    context.signedIn &&
      h("p.muted", t("This server needs a token. Put it in PROBEBOARD_TOKEN first.")),
    uploads &&
      h(
        "p.drop-hint",
        t(
          "Or drop a dump's folder or archive anywhere on this page. msprobe's dumps work as they are.",
        ),
      ),
  );
}

watch(KEYS, refresh);
addEventListener("reconnected", refresh);
