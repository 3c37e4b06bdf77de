import { ROOT, everyItem, follow, get, isActive, request } from "./api.js";
import { badge, byId, h, link, muted, showProblem } from "./dom.js";
import { upload } from "./upload.js";

const chosen = { target: null, golden: null };
let nextRefresh;

async function refresh() {
  const [runs, comparisons, overflows] = await Promise.all([
    everyItem("/runs"),
    get("/comparisons"),
    get("/overflow-analyses"),
  ]);
  const analyses = [...comparisons.items, ...overflows.items];
  analyses.sort((a, b) => b.created_at.localeCompare(a.created_at));
  fill("runs", runs.map(runRow), "No runs yet. Upload a folder that msprobe wrote.");
  fill("analyses", analyses.map(analysisRow), "Nothing has been analysed yet.");
  clearTimeout(nextRefresh);
  if ([...runs, ...analyses].some(isActive)) nextRefresh = setTimeout(refresh, 1000);
}

function fill(id, rows, emptyText) {
  const empty = h("tr", {}, h("td", { colSpan: 9 }, muted(emptyText)));
  byId(id).replaceChildren(...(rows.length ? rows : [empty]));
}

function runRow(run) {
  const counts = [run.steps, run.ranks, run.values];
  const notes = [run.error, ...run.warnings].filter(Boolean);
  return h(
    "tr",
    {},
    ["target", "golden"].map((side) => h("td", {}, sideChoice(run, side))),
    h("td", {}, run.name, notes.map((note) => h("p", { className: "warning" }, note))),
    h("td", {}, badge(run.status), isActive(run) && ` ${run.progress.done}/${run.progress.total}`),
    h("td", {}, [run.framework, ...run.content].filter(Boolean).join(", ")),
    counts.map((count) => h("td", { className: "number" }, count.toLocaleString())),
    h("td", { className: "actions unbroken" }, runActions(run)),
  );
}

function sideChoice(run, side) {
  return h("input", {
    type: "radio",
    name: side,
    ariaLabel: `${run.name} as ${side}`,
    checked: chosen[side] === run.id,
    disabled: run.status !== "done",
    onchange() {
      chosen[side] = run.id;
      byId("compare").disabled = !(chosen.target && chosen.golden);
    },
  });
}

function runActions(run) {
  const path = `/runs/${run.id}`;
  const rename = (name) => name && request("PATCH", path, { json: { name } }).then(refresh);
  const remove = (isSure) => isSure && request("DELETE", path).then(refresh);
  return [
    run.status === "done" && link("Find overflow", () => start("overflow-analyses", { run: run.id })),
    isActive(run) && link("Cancel", () => request("POST", `${path}/cancel`).then(refresh)),
    link("Rename", () => rename(prompt("New name", run.name))),
    link("Delete", () => remove(confirm(`Delete ${run.name} and every analysis of it?`))),
  ];
}

function analysisRow(analysis) {
  const [collection, title] = analysis.golden
    ? ["comparisons", `${analysis.target_name} against ${analysis.golden_name}`]
    : ["overflow-analyses", `NaN and Inf in ${analysis.run_name}`];
  const suspect = analysis.result?.suspects[0];
  return h(
    "tr",
    {},
    h("td", {}, h("a", { href: `${ROOT}/${collection}/${analysis.id}` }, title)),
    h("td", {}, badge(analysis.result?.verdict ?? analysis.status)),
    h("td", {}, suspect && h("code", {}, suspect.module || suspect.call)),
  );
}

async function start(collection, json) {
  const { id } = await request("POST", `/${collection}`, { json });
  location.assign(`${ROOT}/${collection}/${id}`);
}

async function uploadChosen({ target: input }) {
  if (!input.files.length) return;
  const bar = byId("upload-progress");
  showProblem(null);
  bar.hidden = false;
  try {
    const queued = await upload([...input.files], (value, max) => Object.assign(bar, { max, value }));
    await refresh();
    await follow(`/runs/${queued.id}`);
    await refresh();
  } finally {
    bar.hidden = true;
    input.value = "";
  }
}

byId("folder").onchange = byId("archive").onchange = uploadChosen;
byId("compare").onclick = () => start("comparisons", chosen);
await refresh();
