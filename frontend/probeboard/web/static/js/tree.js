// The aligned module tree: the open nodes as one virtualised list, fetched as they are opened.

import { TabulatorFull as Tabulator } from "../vendor/tabulator-6.7.1/tabulator_esm.min.js";
import { badge, h, link, muted } from "./dom.js";
import { percent } from "./format.js";

const TOP = -1;

export class Tree {
  #table;
  #built;
  #fetchChildren;
  #open = new Map(); // a node's index to its children

  constructor(element, onSelect) {
    const column = (title, format, options) => ({
      title,
      headerSort: false,
      formatter: (cell) => format(cell.getData()),
      ...options,
    });
    this.#table = new Tabulator(element, {
      height: 520,
      index: "index",
      layout: "fitColumns",
      selectableRows: "highlight",
      columns: [
        column("Call", (node) => this.#label(node)),
        column("Status", (node) => badge(node.worst), { width: 96 }),
        column("Error", (node) => h("span", {}, percent(node.error)), { width: 84, hozAlign: "right" }),
      ],
    });
    this.#table.on("rowClick", (_, row) => onSelect(row.getIndex()));
    this.#built = new Promise((resolve) => this.#table.on("tableBuilt", resolve));
  }

  /** Starts again from the top. `fetchChildren` takes a node's index. */
  async load(fetchChildren) {
    this.#fetchChildren = fetchChildren;
    this.#open = new Map([[TOP, await fetchChildren(TOP)]]);
    await this.#draw();
  }

  async reveal(index, ancestors) {
    for (const outer of ancestors.filter((outer) => !this.#open.has(outer))) {
      this.#open.set(outer, await this.#fetchChildren(outer));
    }
    await this.#draw();
    this.#table.selectRow(index);
    await this.#table.scrollToRow(index, "center", false);
  }

  async #toggle(index) {
    if (!this.#open.delete(index)) this.#open.set(index, await this.#fetchChildren(index));
    await this.#draw();
  }

  async #draw() {
    await this.#built;
    await this.#table.replaceData(this.#visible(TOP, 0));
  }

  #visible(parent, depth) {
    const children = this.#open.get(parent) ?? [];
    return children.flatMap((node) => [{ ...node, depth }, ...this.#visible(node.index, depth + 1)]);
  }

  #label(node) {
    const isOpen = this.#open.has(node.index);
    const twisty = link(isOpen ? "▾" : "▸", (event) => {
      event.stopPropagation();
      this.#toggle(node.index);
    });
    Object.assign(twisty, { ariaLabel: isOpen ? "Collapse" : "Expand", ariaExpanded: isOpen });
    const isModule = node.kind === "module";
    const label = h(
      "span",
      { title: node.name },
      h("span", { className: "twisty" }, node.children > 0 && twisty),
      isModule ? node.module || "(root)" : node.name,
      isModule && muted(` ${node.operator}`, node.phase !== "forward" && ` ${node.phase}`),
    );
    label.style.paddingLeft = `${node.depth * 14}px`;
    return label;
  }
}
