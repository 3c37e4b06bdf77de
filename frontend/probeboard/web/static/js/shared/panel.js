// A region that shows one thing at a time: that it is loading, that it failed, or its content.

import { AWAY } from "./api.js";
import { t } from "./context.js";
import { button, fill, h } from "./dom.js";

export const empty = (...content) => h(".empty", ...content);

export const problem = (message, retry) =>
  h(".empty.problem", { role: "alert" }, h("p", message), retry && button(t("Try again"), retry));

export class Panel {
  #latest;

  constructor(selector = "") {
    this.element = h(`${selector}.panel`);
  }

  /** `draw` gives the content for what `fetch` resolves to. A later load wins over this one. */
  async load(fetch, draw) {
    const ticket = (this.#latest = Symbol());
    this.element.ariaBusy = true;
    let content;
    try {
      const data = await fetch();
      if (ticket === this.#latest) content = draw(data);
    } catch (error) {
      if (error.status === undefined) reportError(error); // ours, not the server's
      content = problem(error.message, () => this.load(fetch, draw));
      const retry = () => content.isConnected && !this.#latest && this.load(fetch, draw);
      if (AWAY.includes(error.status)) addEventListener("reconnected", retry, { once: true });
    }
    if (ticket === this.#latest) this.show(content);
  }

  show(content) {
    this.#latest = null;
    this.element.ariaBusy = false;
    const isShown = content === this.element.firstChild && this.element.childNodes.length === 1;
    if (!isShown) fill(this.element, content); // putting it back would lose its focus and scroll
  }
}
