// The verdict and suspects, which every kind of analysis has.

import { follow } from "./api.js";
import { badge, byId, h, link, muted } from "./dom.js";
import { place } from "./format.js";

const HEADLINES = JSON.parse(byId("headlines").textContent);

/** Waits for the analysis and shows how it ended. Resolves to it. */
export async function showResult(path, onSuspect) {
  const section = byId("result");
  const analysis = await follow(path, ({ status, progress }) => {
    const bar = h("progress", progress.total ? { max: progress.total, value: progress.done } : {});
    section.replaceChildren(badge(status), " ", bar);
  });
  const { result, status, error } = analysis;
  const sentence = result ? HEADLINES[result.verdict] : error;
  section.replaceChildren(h("p", { className: "verdict" }, badge(result?.verdict ?? status), sentence));
  if (result?.suspects.length) {
    const items = result.suspects.map((suspect) => suspectItem(suspect, onSuspect));
    section.append(h("ol", { className: "suspects" }, items));
  }
  section.append(...(result?.warnings ?? []).map((text) => h("p", { className: "warning" }, text)));
  return analysis;
}

function suspectItem(suspect, onSuspect) {
  const { module, call, kind, reason, source } = suspect;
  return h(
    "li",
    {},
    h("p", {}, link(module || call, () => onSuspect(suspect)), " ", badge(kind), " ", reason),
    h("p", {}, muted(`${call} at ${place(suspect)}`)),
    source && h("p", {}, muted(`${source.file}:${source.line} `), h("code", {}, source.code)),
  );
}
