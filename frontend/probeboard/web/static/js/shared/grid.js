// A table or tree of any length. Only the lines in sight are fetched and drawn.

import { fill, h } from "./dom.js";

const LINE = 26; // pixels
const FETCHED = 160; // lines at a time
const MARGIN = 8; // lines drawn beyond the edges
const MARGIN_ABOVE = 4; // lines above one that is jumped to, since the foot may be off the screen

let grids = 0;

export class Grid {
  #id = `grid-${(grids += 1)}`;
  #head = h(".grid-head", { role: "rowgroup" });
  #body = h(".grid-body", { role: "rowgroup" });
  #lines = new Map();
  #total = 0;
  #view;
  #isLoading = false;
  #selected;
  #onSelect;

  /** Items have an `index`, which `onSelect` is given. */
  constructor(label, onSelect) {
    this.#onSelect = onSelect;
    const handlers = { onscroll: () => this.redraw(), onkeydown: (event) => this.#press(event) };
    this.element = h(
      ".grid",
      { tabIndex: 0, "aria-label": label, ...handlers },
      this.#head,
      this.#body,
    );
    const onResize = () => {
      this.#jump();
      this.redraw();
    };
    new ResizeObserver(onResize).observe(this.element);
  }

  /**
   * A view has `columns` ({ title, width, cell, sorted, onSort }) and `fetch(query)`; a tree also has
   * `isOpen(item)` and `toggle(item)`. `first` is a slice that was already fetched.
   */
  show(view, first) {
    [this.#view, this.#lines] = [view, new Map()];
    this.element.role = view.toggle ? "treegrid" : "grid";
    this.element.style.setProperty("--columns", view.columns.map(({ width }) => width).join(" "));
    const hadFocus = this.#head.contains(document.activeElement);
    fill(this.#head, h(".line", { role: "row", "aria-rowindex": 1 }, view.columns.map(heading)));
    if (hadFocus) this.#head.querySelector("[aria-sort] button")?.focus();
    this.#keep(first);
  }

  /** The query for the lines in sight. */
  get inSight() {
    return {
      offset: Math.max(0, Math.floor(this.element.scrollTop / LINE) - FETCHED / 4),
      limit: FETCHED,
    };
  }

  /** Marks an item and scrolls to it. False if it is not among the lines that were fetched. */
  select(index, { scroll = true } = {}) {
    this.#selected = index;
    if (scroll) this.#keepInSight();
    this.redraw();
    return this.#selectedLine() !== undefined;
  }

  redraw() {
    if (!this.#view || !this.element.clientHeight) return;
    const first = Math.max(0, Math.floor(this.element.scrollTop / LINE) - MARGIN);
    const end = Math.min(
      this.#total,
      first + Math.ceil(this.element.clientHeight / LINE) + 2 * MARGIN,
    );
    const wanted = Array.from({ length: Math.max(0, end - first) }, (_, offset) => first + offset);
    fill(
      this.#body,
      wanted.filter((line) => this.#lines.has(line)).map((line) => this.#row(line)),
    );
    const active = this.#body.querySelector("[aria-selected=true]");
    if (active) this.element.setAttribute("aria-activedescendant", active.id);
    else this.element.removeAttribute("aria-activedescendant");
    if (!this.#isLoading && wanted.some((line) => !this.#lines.has(line))) {
      this.#isLoading = true;
      this.#fetch(this.inSight.offset)
        .finally(() => (this.#isLoading = false))
        .then(() => this.redraw());
    }
  }

  async #fetch(offset) {
    const view = this.#view;
    const slice = await view.fetch({ offset, limit: FETCHED });
    if (view === this.#view) this.#keep(slice);
  }

  #keep({ items, offset, total }) {
    items.forEach((item, place) => this.#lines.set(offset + place, item));
    this.#total = total;
    this.#body.style.height = `${total * LINE}px`;
    this.element.ariaRowCount = total + 1;
  }

  #row(line) {
    const item = this.#lines.get(line);
    const { columns, toggle, isOpen } = this.#view;
    const properties = {
      id: `${this.#id}-${line}`,
      role: "row",
      "aria-rowindex": line + 2,
      "aria-selected": item.index === this.#selected,
      "aria-level": toggle && item.depth + 1,
      "aria-expanded": toggle && item.children ? isOpen(item) : null,
      style: { top: `${line * LINE}px` },
      onclick: () => this.#onSelect(item.index),
    };
    return h(
      ".line",
      properties,
      columns.map(({ cell, isNumber }) =>
        h(`.${isNumber ? "number" : ""}`, { role: "gridcell" }, cell(item)),
      ),
    );
  }

  #selectedLine() {
    for (const [line, item] of this.#lines) if (item.index === this.#selected) return line;
  }

  #jump() {
    const line = this.#selectedLine();
    if (line !== undefined) this.element.scrollTop = (line - MARGIN_ABOVE) * LINE;
  }

  #keepInSight() {
    const { scrollTop, clientHeight } = this.element;
    const top = this.#selectedLine() * LINE;
    const bottom = top + LINE + this.#head.offsetHeight;
    const beyond = Math.max(scrollTop - top, bottom - scrollTop - clientHeight);
    if (beyond > 2 * LINE) this.#jump();
    else if (beyond > 0) this.element.scrollTop = top < scrollTop ? top : bottom - clientHeight;
  }

  async #press(event) {
    const line = this.#selectedLine() ?? -1;
    const item = this.#lines.get(line);
    const page = Math.floor(this.element.clientHeight / LINE) - 2;
    const moves = {
      ArrowDown: line + 1,
      ArrowUp: line - 1,
      PageDown: line + page,
      PageUp: line - page,
      Home: 0,
      End: this.#total,
    };
    if (event.key in moves) {
      event.preventDefault();
      const next = Math.max(0, Math.min(moves[event.key], this.#total - 1));
      if (!this.#lines.has(next)) await this.#fetch(Math.max(0, next - FETCHED / 2));
      if (this.#lines.has(next)) this.#onSelect(this.#lines.get(next).index);
    } else if (item && this.#view.toggle && ["ArrowLeft", "ArrowRight"].includes(event.key)) {
      event.preventDefault();
      const opens = event.key === "ArrowRight";
      if (item.children && opens !== this.#view.isOpen(item)) this.#view.toggle(item);
      else if (!opens && item.parent !== null) this.#onSelect(item.parent);
    }
  }
}

function heading({ title, isNumber, sorted, onSort }) {
  const content = onSort ? h("button.sort", { type: "button", onclick: onSort }, title) : title;
  return h(`.${isNumber ? "number" : ""}`, { role: "columnheader", "aria-sort": sorted }, content);
}
