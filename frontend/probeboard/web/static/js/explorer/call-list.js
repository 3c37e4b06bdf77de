// The calls of one step and rank, as a tree or as a sortable table.

import { t } from "../shared/context.js";
import { h, icon, muted } from "../shared/dom.js";
import { count, errorFigure, figure } from "../shared/format.js";
import { Grid } from "../shared/grid.js";
import { badge, chip, label, moduleName } from "../shared/labels.js";
import { Panel, empty } from "../shared/panel.js";
import { state, update, watch } from "../shared/state.js";
import { FILTER_KEYS, clearFiltersButton, filterQuery, isNarrowed } from "./filters.js";

const INDENT = 14; // pixels
const QUIET = ["unchecked", "equal", "noise"];

export class CallList {
  #source;
  #panel = new Panel(".call-list");
  #grid = new Grid(t("Calls"), (node) => update({ node }));
  #toggled = new Set(); // the open nodes; under a filter, which opens all, the closed ones

  element = this.#panel.element;
  tally = h("span", { role: "status" });

  constructor(source) {
    this.#source = source;
    source.addEventListener("notes", () => this.#grid.redraw());
    watch([...FILTER_KEYS, "view", "sort", "reverse", "node"], (changed) => {
      if (changed.some((key) => ["step", "rank", "search", "show"].includes(key)))
        this.#toggled.clear();
      if (state.view === "heatmap") return;
      if (changed.join() === "node" && this.#grid.select(Number(state.node))) return;
      this.#load({
        reveal:
          (!changed.includes("sort") && !changed.includes("reverse")) || changed.includes("node"),
      });
    });
  }

  /** Starts at the selected call, at the top, or with `stay` where the list is scrolled to. */
  #load({ reveal = false, stay = false }) {
    const makeView = () => (state.view === "table" ? this.#tableView() : this.#treeView());
    const fetch = async () => {
      const { offset, limit } = this.#grid.inSight;
      const around = reveal ? state.node : null;
      const [first, detail] = await Promise.all([
        makeView().fetch({ limit, offset: stay ? offset : 0, around, reveal }),
        reveal && this.#source.detail().catch(() => null),
      ]);
      return { first, opened: detail?.ancestors ?? [] };
    };
    return this.#panel.load(fetch, ({ first, opened }) => {
      for (const outer of opened) this.#toggled[isNarrowed() ? "delete" : "add"](outer);
      this.tally.textContent =
        state.view === "table" ? t("{count} call(s)", { count: count(first.total) }) : "";
      if (!first.total) return empty(t("No call matches."), clearFiltersButton());
      if (!stay) this.#grid.element.scrollTop = 0;
      this.#grid.show(makeView(), first);
      this.#grid.select(state.node ? Number(state.node) : null, { scroll: reveal });
      return this.#grid.element;
    });
  }

  #treeView() {
    const query = {
      ...this.#source.at,
      ...filterQuery(),
      expanded: isNarrowed(),
      toggled: [...this.#toggled],
    };
    const isOpen = (node) => this.#toggled.has(node.index) !== query.expanded;
    const toggle = (node) => {
      if (!this.#toggled.delete(node.index)) this.#toggled.add(node.index);
      this.#load({ stay: true });
    };
    const twisty = (node) => {
      const onclick = (event) => {
        event.stopPropagation();
        toggle(node);
      };
      const style = { marginLeft: `${node.depth * INDENT}px` };
      return node.children
        ? h("span.twisty", { style, onclick }, icon(isOpen(node) ? "down" : "right"))
        : h("span.twisty", { style });
    };
    const name = {
      title: t("Call"),
      width: "minmax(0, 1fr)",
      cell: (node) => [twisty(node), this.#name(node, true)],
    };
    const columns = [
      name,
      this.#statusColumn(true),
      figureColumn(this.#source.isComparison ? "error" : "magnitude"),
    ];
    return {
      columns,
      isOpen,
      toggle,
      fetch: (span) => this.#source.get("/tree", { ...query, ...span }),
    };
  }

  #tableView() {
    const [sort, reverse] = [state.sort ?? "position", Boolean(state.reverse)];
    const query = { ...this.#source.at, ...filterQuery(), sort, reverse };
    const name = {
      key: "position",
      title: t("Call"),
      width: "minmax(0, 1fr)",
      cell: (node) => this.#name(node, false),
    };
    const figures = this.#source.isComparison ? ["error", "magnitude"] : ["max", "min", "norm"];
    const columns = [name, this.#statusColumn(false), ...figures.map(figureColumn)].map(
      (column) => ({
        ...column,
        sorted:
          column.key === sort
            ? (sort === "position") === reverse
              ? "descending"
              : "ascending"
            : null,
        onSort: () => update({ sort: column.key, reverse: column.key === sort && !reverse }),
      }),
    );
    return { columns, fetch: (span) => this.#source.get("/nodes", { ...query, ...span }) };
  }

  #statusColumn(rolledUp) {
    const cell = (node) => {
      if (!this.#source.isComparison)
        return (rolledUp ? node.nonfinite_inside : node.nonfinite) && badge("nonfinite");
      if (!rolledUp || node.worst === node.status) return badge(node.status);
      if (node.worst === "born") return badge("holds", t("cause inside"));
      return badge(
        node.worst,
        QUIET.includes(node.worst)
          ? undefined
          : t("{status} inside", { status: label(node.worst) }),
      );
    };
    return {
      key: this.#source.isComparison ? "status" : "magnitude",
      title: t("Status"),
      width: "132px",
      cell,
    };
  }

  #name(node, isInTree) {
    const isModule = node.kind === "module";
    const outer = isInTree && node.parent_module && `${node.parent_module}.`;
    const path =
      outer && node.module?.startsWith(outer) ? node.module.slice(outer.length) : moduleName(node);
    const run = this.#source.runs[node.alone === "golden_only" ? "golden" : "target"];
    const note = this.#source.noteOn({ run, ...this.#source.at, name: node.name });
    const isOutermost = !isInTree || node.parent === null;
    const [title, aside] = isModule
      ? [path, node.operator]
      : [node.name.replace(/\.(forward|backward)$/, ""), isOutermost && node.module];
    return [
      h(
        `span.name.${isModule ? "module" : ""}`,
        { title: node.name },
        title,
        aside && muted(` ${aside}`),
        node.partner && muted(` ↔ ${node.partner}`),
      ),
      isOutermost && node.phase !== "forward" && chip(label(node.phase)),
      node.alone && node.alone !== node.status && badge(node.alone),
      node.recomputed && chip(t("recomputed")),
      note && noteChip(note),
    ];
  }
}

export const noteChip = (note) =>
  h("span.chip.note", { title: note.text }, note.mark ? label(note.mark) : t("note"));

function figureColumn(key) {
  const cell = key === "error" ? errorFigure : (node) => figure(node[key]);
  return { key, title: label(key), width: "92px", isNumber: true, cell };
}
