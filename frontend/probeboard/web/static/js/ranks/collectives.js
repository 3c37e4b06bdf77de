// Each collective's values across its group.

import { t } from "../shared/context.js";
import { button, card, fill, h, muted, select, table } from "../shared/dom.js";
import { count, figure } from "../shared/format.js";
import { badge } from "../shared/labels.js";
import { empty } from "../shared/panel.js";

const FIGURES = ["max", "min", "mean", "norm"];

export function collectivesCard(source, { step, collectives, collective_count: total }) {
  if (!collectives.length) return card(t("Collectives"), null, empty(t("None")));
  const body = h("");
  const show = (place) => {
    const { agrees, module, members } = collectives[place];
    const rows = members.map(({ rank, call, input, output }) => [
      rank,
      button(call, () => source.goTo({ step, rank, call }, { push: true }), "link.name"),
      ...[input, output].flatMap((side) => [side?.mean, side?.norm].map((n) => figure(n ?? null))),
    ]);
    const numbers = [t("Input mean"), t("Input norm"), t("Output mean"), t("Output norm")];
    fill(
      body,
      h("p.spread.hint", badge(agrees ? "clean" : "failed"), muted(module)),
      table([t("Rank"), t("Call"), ...numbers.map((text) => `${text}#`)], rows),
    );
  };
  const options = collectives.map(({ agrees, members: [{ rank, call }] }, place) => [
    place,
    `${agrees ? "" : "◆ "}${call} · ${t("Rank {n}", { n: rank })}`,
  ]);
  const first = Math.max(
    collectives.findIndex(({ agrees }) => !agrees),
    0,
  );
  show(first);
  const shown = t("{shown} of {total}", { shown: count(collectives.length), total: count(total) });
  const choice = select(t("Collectives"), options, first, show);
  return card(t("Collectives"), [collectives.length < total && muted(shown), choice], body);
}

/** A link to them all as CSV. */
export function collectivesFile({ step, collectives }) {
  const sides = ["input", "output"];
  const figures = sides.flatMap((side) => FIGURES.map((name) => `${side} ${name}`));
  const lines = collectives.flatMap(({ operation, module, agrees, members }, place) =>
    members.map((member) => [
      step,
      place,
      text(operation),
      text(module ?? ""),
      agrees,
      member.rank,
      text(member.call),
      ...sides.flatMap((side) => FIGURES.map((name) => member[side]?.[name] ?? "")),
    ]),
  );
  const head = ["step", "collective", "operation", "module", "agrees", "rank", "call", ...figures];
  const file = new Blob([[head, ...lines].join("\n"), "\n"], { type: "text/csv" });
  return h("a", { href: URL.createObjectURL(file), download: "collectives.csv" }, "CSV");
}

/** Quoted, and never a spreadsheet's formula. */
const text = (value) => `"${value.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
