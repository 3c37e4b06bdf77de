import { analysisList } from "../runs/analysis-list.js";
import { runsTable, setAsideItems } from "../runs/runs-table.js";
import { uploader } from "../runs/uploader.js";
import { titleBar } from "../shared/analysis-page.js";
import { get, getTranslated, isActive } from "../shared/api.js";
import { openCompareForm } from "../shared/compare-form.js";
import { context, t, url } from "../shared/context.js";
import { boundSearch } from "../shared/controls.js";
import { button, card, fill, h, iconButton, select, snippet } from "../shared/dom.js";
import { bytes } from "../shared/format.js";
import { chip } from "../shared/labels.js";
import { Panel, empty, problem } from "../shared/panel.js";
import { state, update, watch } from "../shared/state.js";

const PAGE = 50;
const POLL = { busy: 700, idle: 5000 }; // milliseconds

const [runs, analyses] = [new Panel(), new Panel()];
const [filters, disk] = [h(".actions"), h("span.muted")];
const uploads = uploader(refresh);
const setAside = h("ul.uploads", { "aria-label": t("Set aside") });
const compare = button(t("Compare…"), () => openCompareForm(), "primary");
const lists = h(
  ".home",
  h(
    "section.card",
    { "aria-label": t("Runs") },
    h(
      "header",
      boundSearch("search", t("Search names, projects and tags")),
      filters,
      h(".actions", disk),
    ),
    runs.element,
  ),
  card(t("Analyses"), null, analyses.element),
);
const welcome = welcomeCard();
fill(
  document.querySelector("main"),
  h(
    ".stack",
    titleBar(t("Runs"), [uploads.buttons, compare]),
    uploads.list,
    setAside,
    lists,
    welcome,
  ),
);

const drawn = {};
let [limit, latest, timer] = [PAGE];

/** Polling must not close a menu or move the focus, so only what changed is drawn again. */
function ifChanged(part, data, draw) {
  if (part === "runs" && runs.element.querySelector(".menu[open]")) return;
  if (drawn[part] !== (drawn[part] = JSON.stringify(data))) draw();
}

async function refresh() {
  const ticket = (latest = Symbol());
  const { search, project, tag } = state;
  clearTimeout(timer);
  let isBusy = false;
  try {
    const answers = await Promise.all([
      getTranslated("/runs", { search, project, tag, limit }),
      getTranslated("/analyses", { project, limit }),
      get("/projects"),
      get("/set-aside"),
    ]);
    if (ticket !== latest) return;
    draw(...answers);
    isBusy = answers.some(({ items }) => items.some((item) => isActive(item) || item.live));
  } catch (error) {
    if (ticket !== latest) return;
    ifChanged("runs", error.message, () => runs.show(problem(error.message, refresh)));
  }
  timer = setTimeout(refresh, isBusy ? POLL.busy : POLL.idle);
}

function draw(runPage, analysisPage, { items: projects, free_bytes: free }, forgotten) {
  ifChanged("aside", forgotten, () => fill(setAside, setAsideItems(forgotten.items, refresh)));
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
  ifChanged("runs", runPage, () =>
    runs.show(
      runPage.items.length
        ? [runsTable(runPage.items, refresh), more(runPage)]
        : empty(t("No run matches.")),
    ),
  );
  ifChanged("analyses", analysisPage, () =>
    analyses.show([analysisList(analysisPage.items, refresh), more(analysisPage)]),
  );
  ifChanged("filters", [names, state.project, state.tag], () => {
    const options = [["", t("All projects")], ...names.map((name) => [name, name])];
    const tag =
      state.tag &&
      chip(
        state.tag,
        iconButton("close", t("Remove {name}", { name: state.tag }), () => update({ tag: null })),
      );
    fill(
      filters,
      select(t("Project"), options, state.project, (project) => update({ project })),
      tag,
    );
  });
  const used = projects
    .filter(({ name }) => name === (state.project ?? name))
    .reduce((sum, one) => sum + one.disk_bytes, 0);
  disk.textContent = t("{used} used, {free} free", { used: bytes(used), free: bytes(free) });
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
    h(
      "p.drop-hint",
      t(
        "Or drop a dump's folder or archive anywhere on this page. msprobe's dumps work as they are.",
      ),
    ),
  );
}

runs.element.ariaBusy = true;
watch(["search", "project", "tag"], refresh);
