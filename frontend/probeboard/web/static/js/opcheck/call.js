// How the selected call was judged: our verdict on each output, beside msprobe's figures.

import { t } from "../shared/context.js";
import { fill, h, muted, table } from "../shared/dom.js";
import { figure, percent } from "../shared/format.js";
import { badge } from "../shared/labels.js";

export const statusBadge = (status) =>
  status === "passed" ? badge("clean", t("passed")) : badge(status);

export function verdictOfCall(source, calls) {
  const element = h("section.card.judged", { tabIndex: 0, ariaLabel: t("Outputs") });
  source.watchCall((isSelected) => {
    const call = calls.find(isSelected);
    if (call) fill(element, h("header", statusBadge(call.status), reason(call)), outputs(call));
    else
      fill(
        element,
        h(
          "p.hint",
          t("This call is not among its operator's worst. The CSV files have every call."),
        ),
      );
  });
  return element;
}

const reason = ({ reason, detail, origin }) =>
  h(
    "p",
    reason?.text ?? t("Within its bound."),
    [detail, origin].filter(Boolean).map((text) => muted(` · ${text}`)),
  );

function outputs(call) {
  const at = (value, index) => [figure(value), Number.isInteger(index) && muted(` @${index}`)];
  const rows = call.outputs.map(({ key, ratio, error, msprobe }) => [
    h("code", key),
    figure(ratio),
    figure(error, percent),
    msprobe && statusBadge(msprobe.passes ? "passed" : "failed"),
    figure(msprobe?.error_balance),
    at(msprobe?.max_abs_diff, msprobe?.max_abs_idx),
    at(msprobe?.max_rel_diff, msprobe?.max_rel_idx),
  ]);
  const numbers = (...texts) => texts.map((text) => `${text}#`);
  const headings = [
    t("Output"),
    ...numbers(t("Error / bound"), t("Error")),
    t("Verdict"),
    ...numbers(t("Balance"), t("Max abs."), t("Max rel.")),
  ];
  const element = table(headings, rows);
  const group = (colSpan, text) => h("th", { colSpan, scope: "colgroup" }, text);
  element.tHead.prepend(
    h("tr.sources", group(3, "Probeboard"), group(4, t("By msprobe's standard, for reference"))),
  );
  return rows.length > 0 && element;
}
