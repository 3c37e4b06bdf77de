// The top of every analysis page: the verdict in a sentence, then the suspects.

import { t } from "./context.js";
import { button, fill, folded, h, muted } from "./dom.js";
import { count, figure, percent } from "./format.js";
import { badge, chip, label, moduleName, place } from "./labels.js";
import { settingsList } from "./settings.js";

const SHOWN = 3; // suspects; the rest are folded

/**
 * `onSelect(suspect)` is what a click does. `actions(suspect)` and `aside` are further content.
 * The card's `highlight(isCurrent)` marks the suspect that the page is showing.
 */
export function verdictCard(result, { onSelect, actions, aside }) {
  const { verdict, suspects, warnings } = result;
  const items = suspects.map((suspect, rank) => suspectItem(suspect, rank, onSelect, actions));
  const more =
    items.length > SHOWN && t("{count} more suspect(s)", { count: items.length - SHOWN });
  const element = h(
    `section.card.verdict.${verdict}`,
    { "aria-label": t("Verdict") },
    h("header", badge(verdict), h("h2", result.headline), h(".actions", aside)),
    result.isolated &&
      h(
        "p.experiment",
        chip(t("isolated")),
        " ",
        t("Each module was given the golden run's values, so the outcomes say little."),
      ),
    result.doubts?.map(({ text }) => h("p.doubt", text)),
    items.length > 0 && h("ol.suspects", items.slice(0, SHOWN)),
    more && folded(more, h("ol.suspects", items.slice(SHOWN))),
    result.outcomes?.length > 0 && outcomeList(result),
    result.ranking?.length > 0 && rankingList(result.ranking),
    result.outcomes && result.harmless.length > 0 && harmlessList(result.harmless, onSelect),
    result.settings?.length > 0 && settingsList(result.settings),
    warningList(warnings, verdict === "inconclusive"),
  );
  element.highlight = (isCurrent) =>
    items.forEach((item, rank) => item.classList.toggle("current", isCurrent(suspects[rank])));
  element.redrawActions = () =>
    items.forEach((item, rank) => fill(item.lastChild, actions?.(suspects[rank])));
  return element;
}

function outcomeList({ outcomes, sensitivity, suspects }) {
  const item = ({ name, error, tolerance }) =>
    h(
      Number(error) > Number(tolerance) ? "span.beyond" : "span",
      h("code", name),
      " ",
      h("strong", figure(error, percent)),
      " ",
      muted(t("tolerance"), " ", figure(tolerance, percent)),
    );
  const size = sensitivity && !suspects.length && percent(sensitivity);
  return h(
    ".outcomes",
    { role: "group", "aria-label": t("Outcomes") },
    outcomes.map(item),
    size && h("p.muted", t("A random fault of {size} in a typical layer would have been seen.", { size })),
  );
}

function rankingList(ranking) {
  const item = ({ module, error }) =>
    h("li", h("strong", figure(error, percent)), " ", h("code", module));
  const { outcome } = ranking[0];
  const summary = t("The error in the {outcome} when one layer alone is quantized", { outcome });
  return h("details.folded.ranking", h("summary", summary), h("ol", ranking.map(item)));
}

function proof({ confirmed, impact }) {
  if (confirmed == null) return null;
  const share = `${Math.round(impact * 100)}%`;
  return confirmed
    ? h("span.chip.confirmed", t("confirmed, impact {share}", { share }))
    : chip(t("not confirmed, impact {share}", { share }));
}

function harmlessList(harmless, onSelect) {
  const item = (one) =>
    h(
      "li",
      button(moduleName(one), () => onSelect(one), "link.name"),
      " ",
      one.reason,
    );
  const summary = h("summary", t("Harmless differences ({count})", { count: harmless.length }));
  return h("details.folded.harmless", summary, h("ul", harmless.map(item)));
}

export function warningList(warnings, open = false) {
  const list = h(
    "ul",
    warnings.map((text) => h("li", text)),
  );
  const summary = h("summary", t("Warnings ({count})", { count: warnings.length }));
  return warnings.length > 0 && h("details.folded.warnings", { open }, summary, list);
}

function suspectItem(suspect, rank, onSelect, actions) {
  const { source, next_step: next, consequences } = suspect;
  const name = moduleName(suspect);
  const confidence = {
    high: t("high confidence"),
    medium: t("medium confidence"),
    low: t("low confidence"),
  }[suspect.confidence];
  const facts = [
    name !== suspect.call && suspect.call,
    !suspect.call.includes(suspect.phase) && label(suspect.phase),
    place(suspect),
    confidence,
  ];
  if (consequences)
    facts.push(t("it affects {count} later value(s)", { count: count(consequences) }));
  return h(
    "li",
    h("span.ordinal", rank + 1),
    h(
      ".about",
      h(
        "p.title",
        button(name, () => onSelect(suspect), "link.name"),
        chip(label(suspect.kind)),
        proof(suspect),
        muted(facts.filter(Boolean).join(" · ")),
      ),
      h("p.reason", suspect.reason),
      suspect.tokens?.length > 0 &&
        h(
          "p.tokens",
          muted(t("Worst tokens"), ` (${t("Sequence:position")}) `),
          suspect.tokens
            .slice(0, 8)
            .map(({ sequence, position }) => `${sequence}:${position}`)
            .join(", "),
        ),
      source &&
        h(
          "p.source",
          h("span", { title: source.path }, `${source.file}:${source.line}`),
          h("code", source.code),
        ),
      next && h("p.next", muted(t("Next:")), " ", next.text),
    ),
    h(".actions", actions?.(suspect)),
  );
}
