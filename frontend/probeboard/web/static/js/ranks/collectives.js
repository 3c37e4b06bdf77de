// Each collective's values across its group.

import { t } from "../shared/context.js";
import { button, card, fill, h, muted, select, setOptions, table } from "../shared/dom.js";
import { count, digitsToTellApart, figure, withDigits } from "../shared/format.js";
import { badge, label } from "../shared/labels.js";
import { empty } from "../shared/panel.js";
import { refill } from "../shared/refill.js";

const FIGURES = ["max", "min", "mean", "norm"];

/** It shows the selected call's collective. Until there is one, it shows the first that is wrong. */
export class CollectivesTable {
  #source;
  #view;
  #isSelected = () => false;
  #body = h(".scrolling", { tabIndex: 0, role: "group", ariaLabel: t("Collectives") });
  #tally = muted();
  #choice = select(t("Collectives"), [], null, (place) => this.#choose(place));

  element = card(t("Collectives"), [this.#tally, this.#choice], this.#body);

  constructor(source) {
    this.#source = source;
    this.element.classList.add("collectives");
    source.watchCall((isSelected) => {
      this.#isSelected = isSelected;
      if (this.#view) this.#draw(this.#choice.selectedIndex);
    });
  }

  show(view) {
    const { collectives, collective_count: total } = (this.#view = view);
    const options = collectives.map(({ agrees, members: [{ rank, call }] }, place) => [
      place,
      `${agrees ? "" : "◆ "}${call} · ${t("Rank {n}", { n: rank })}`,
    ]);
    setOptions(this.#choice, options).hidden = !options.length;
    const shown = t("{shown} of {total}", { shown: count(options.length), total: count(total) });
    fill(this.#tally, options.length < total && shown);
    this.#draw(
      Math.max(
        collectives.findIndex(({ agrees }) => !agrees),
        0,
      ),
    );
  }

  #choose(place) {
    const { members, odd_ranks: odd } = this.#view.collectives[place];
    return this.#select(members.find(({ rank }) => odd.includes(rank)) ?? members[0]);
  }

  #select({ rank, call }) {
    return this.#source.goTo({ step: this.#view.step, rank, call }, { push: true });
  }

  #draw(otherwise) {
    const { step, collectives } = this.#view;
    if (!collectives.length) return fill(this.#body, empty(t("None")));
    const isSelected = (member) => this.#isSelected({ step, ...member });
    const holdsIt = (collective) => collective.members.some(isSelected);
    const selected = holdsIt(collectives[otherwise]) ? otherwise : collectives.findIndex(holdsIt);
    const place = (this.#choice.selectedIndex = selected < 0 ? otherwise : selected);
    const { agrees, reason, module, members, odd_ranks: odd } = collectives[place];
    const columns = columnsOf(collectives[place]);
    const rows = members.map((member) => [
      [member.rank, odd.includes(member.rank) && [" ", badge("born", t("odd"))]],
      button(member.call, () => this.#select(member), "link.name"),
      ...columns.map(({ cell }) => cell(member)),
    ]);
    const element = table([t("Rank"), t("Call"), ...columns.map(({ title }) => `${title}#`)], rows);
    members.forEach((member, n) => {
      const row = element.tBodies[0].rows[n];
      row.classList.toggle("odd", odd.includes(member.rank));
      [row.ariaCurrent, row.dataset.key] = [isSelected(member), member.rank];
    });
    const verdict = h(
      "p.spread.hint",
      badge(agrees ? "clean" : "failed"),
      reason?.text,
      muted(module),
    );
    refill(this.#body, verdict, element);
  }
}

/** One that is wrong gets all the digits, and all the figures, that it takes to see that. */
function columnsOf({ agrees, members }) {
  const valuesOf = (side, name) => members.map((member) => member[side]?.[name] ?? null);
  const varies = (name) => new Set(valuesOf("output", name)).size > 1;
  const isHidden = !agrees && !varies("mean") && !varies("norm");
  const names = ["mean", "norm", ...["max", "min"].filter((name) => isHidden && varies(name))];
  return ["input", "output"].flatMap((side) =>
    names.map((name) => {
      const compared = [
        ...valuesOf("output", name),
        ...(members.length > 2 ? [] : valuesOf("input", name)),
      ];
      const digits = agrees ? 3 : digitsToTellApart(compared);
      return {
        title: `${label(side)} ${label(name)}`,
        cell: (member) =>
          figure(member[side]?.[name] ?? null, (value) => withDigits(value, digits)),
      };
    }),
  );
}

/** The address of them all as CSV. */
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
  return URL.createObjectURL(file);
}

/** Quoted, and never a spreadsheet's formula. */
const text = (value) => `"${value.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
