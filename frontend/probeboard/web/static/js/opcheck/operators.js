// The operators, worst first. The selected call's operator is open, and lists its worst calls.

import { t } from "../shared/context.js";
import { button, card, fill, h, muted, table } from "../shared/dom.js";
import { count, figure } from "../shared/format.js";
import { label, place } from "../shared/labels.js";
import { statusBadge } from "./call.js";

export function operatorsCard(source, groups) {
  const element = card(t("Operators"), muted(t("Worst first: failed, unchecked, passed")));
  const body = h(".scrolling");
  element.classList.add("operators", "pane");
  element.append(body);
  source.watchCall((isSelected, node) => {
    const focused = document.activeElement?.dataset.key;
    const open =
      groups.find((group) => group.worst.some(isSelected)) ??
      groups.find(({ operator }) => operator === node?.operator);
    const rows = groups.map((group) => groupCells(source, group, group === open));
    fill(body, table(headingTexts(), rows));
    const row = body.querySelectorAll("tbody tr")[groups.indexOf(open)];
    row?.after(h("tr", h("td.worst", { colSpan: 6 }, callList(source, open, isSelected))));
    [...body.querySelectorAll("button")].find(({ dataset }) => dataset.key === focused)?.focus();
  });
  return element;
}

const headingTexts = () => [
  t("Operator"),
  ...[t("Times run"), t("Failed"), t("Unchecked"), t("Error / bound"), t("msprobe fails")].map(
    (text) => `${text}#`,
  ),
];

function groupCells(source, group, isOpen) {
  const name = link(source, group.worst[0], group.operator, group.operator);
  name.ariaExpanded = isOpen;
  const tally = (calls) => (calls ? count(calls) : muted("–"));
  return [
    h(".operator", statusBadge(group.status), name),
    count(group.calls),
    tally(group.failed),
    tally(group.unchecked),
    figure(group.ratio),
    tally(group.msprobe_failed),
  ];
}

function callList(source, group, isSelected) {
  const item = (call) =>
    h(
      "li",
      { "aria-current": isSelected(call) },
      link(source, call, call.module || call.call, `${call.step} ${call.rank} ${call.call}`),
      muted(
        [call.source && `${call.source.file}:${call.source.line}`, label(call.phase), place(call)]
          .filter(Boolean)
          .join(" · "),
      ),
      figure(call.ratio),
    );
  return h("ol", group.worst.map(item));
}

/** `key` lets the focus come back to it after a redraw. */
function link(source, call, text, key) {
  const element = button(text, () => source.goTo(call, { push: true }), "link.name");
  Object.assign(element.dataset, { key });
  return Object.assign(element, { title: text });
}
