import { get } from "./api.js";
import { singleCall } from "./call-details.js";
import { byId, h, link, muted } from "./dom.js";
import { showResult } from "./result.js";

const PATH = `/overflow-analyses/${document.querySelector("main").dataset.id}`;

async function openCall({ step, rank, call }) {
  const { items } = await get(`/runs/${run}/calls`, { step, rank, name: call });
  const detail = await get(`/runs/${run}/calls/${items[0].index}`, { step, rank });
  byId("details").replaceChildren(...singleCall(detail));
  byId("evidence").hidden = false;
}

function siteItem(site, note) {
  const name = link(site.call, () => openCall(site));
  return h("li", {}, `Rank ${site.rank}: `, name, note && muted(` ${note}`));
}

const hopItem = (hop) => siteItem(hop, hop.from_rank !== null && `from rank ${hop.from_rank}`);

const { run, result } = await showResult(PATH, openCall);
if (result?.harmless.length) {
  const [summary, list] = byId("harmless").children;
  summary.append(`Harmless sources: ${result.harmless_count}`);
  list.append(...result.harmless.map((source) => siteItem(source, source.reason)));
  byId("harmless").hidden = false;
}
if (result?.suspects.length) {
  const [birth] = result.suspects;
  byId("spread").append(siteItem(birth, "born here"), ...result.spread.map(hopItem));
  await openCall(birth);
}
