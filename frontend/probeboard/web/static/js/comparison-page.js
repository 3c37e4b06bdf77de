import { everyItem, get } from "./api.js";
import { comparedCall } from "./call-details.js";
import { byId, h, muted } from "./dom.js";
import { drawHeatmap } from "./heatmap.js";
import { showResult } from "./result.js";
import { Tree } from "./tree.js";

const PATH = `/comparisons/${document.querySelector("main").dataset.id}`;
let tree;
let at = {};

async function moveTo({ step, rank }) {
  if (step === at.step && rank === at.rank) return;
  at = { step, rank };
  byId("snapshot").value = JSON.stringify(at);
  byId("details").replaceChildren(muted("Select a call to see its values and stacks."));
  await tree.load((parent) => everyItem(`${PATH}/nodes`, { step, rank, parent }));
  await showHeatmap();
}

async function showHeatmap() {
  const query = { ...at, axis: byId("axis").value, phase: byId("phase").value };
  await drawHeatmap(byId("heatmap"), await get(`${PATH}/heatmap`, query), async (cell) => {
    await moveTo(cell);
    await select(cell.node);
    byId("details").scrollIntoView();
  });
}

async function select(node) {
  const detail = await get(`${PATH}/nodes/${node}`, at);
  byId("details").replaceChildren(...comparedCall(detail));
  await tree.reveal(node, detail.ancestors);
}

async function openSuspect(suspect) {
  await moveTo(suspect);
  const { items } = await get(`${PATH}/nodes`, { ...at, name: suspect.call, sort: "status" });
  await select(items[0].index);
}

const { result } = await showResult(PATH, openSuspect);
if (result) {
  const snapshots = await everyItem(`${PATH}/snapshots`);
  for (const { step, rank, worst } of snapshots) {
    const text = `step ${step}, rank ${rank} (${worst.replace("_", " ")})`;
    byId("snapshot").append(h("option", { value: JSON.stringify({ step, rank }) }, text));
  }
  byId("snapshot").onchange = ({ target }) => moveTo(JSON.parse(target.value));
  byId("axis").onchange = byId("phase").onchange = showHeatmap;
  byId("evidence").hidden = false;
  tree = new Tree(byId("tree"), select);
  await (result.suspects.length ? openSuspect(result.suspects[0]) : moveTo(snapshots[0]));
}
