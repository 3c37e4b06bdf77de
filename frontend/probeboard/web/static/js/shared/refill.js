// @ts-check
// Draws a part of the page again under the reader's hands.

import { fill } from "./dom.js";

const STATEFUL = "a, button, details, input, select, summary, textarea, .scrolling, [tabindex]";

const drawn = /** @type {WeakMap<Element, string>} */ (new WeakMap());

/**
 * Like `fill`, but the focus, open folds and scrolled boxes carry over to their counterparts.
 * An item of a list that may move needs a `data-key`.
 * @param {HTMLElement} element
 * @param {unknown[]} children
 */
export function refill(element, ...children) {
  const before = new Map(
    [...keyed(element)].map(([key, one]) => [
      key,
      {
        isFocused: one === document.activeElement,
        open: one.hasAttribute("open"),
        scroll: { left: one.scrollLeft, top: one.scrollTop },
      },
    ]),
  );
  const { scrollX, scrollY } = window;
  fill(element, children);
  const pairs = [...keyed(element)].map(([key, one]) => ({ one, was: before.get(key) }));
  for (const { one, was } of pairs) {
    if (was && one instanceof HTMLDetailsElement) one.open = was.open;
  }
  for (const { one, was } of pairs) {
    if (was?.isFocused) one.focus({ preventScroll: true });
    if (was?.scroll.left || was?.scroll.top) one.scrollTo(was.scroll);
  }
  scrollTo(scrollX, scrollY);
  return element;
}

/**
 * Refills it only if `data` has changed, so that polling closes no list and loses no click.
 * @param {HTMLElement} element
 * @param {unknown} data
 * @param {() => unknown} draw
 */
export function refillIfChanged(element, data, draw) {
  const text = JSON.stringify(data);
  if (drawn.get(element) !== text) refill(element, draw());
  drawn.set(element, text);
}

/** @param {HTMLElement} root */
function keyed(root) {
  const found = /** @type {Map<string, HTMLElement>} */ (new Map());
  for (const one of /** @type {NodeListOf<HTMLElement>} */ (root.querySelectorAll(STATEFUL))) {
    const item = one.closest("[data-key]")?.getAttribute("data-key");
    const words = one.matches(".scrolling")
      ? ""
      : (one.querySelector("summary") ?? one).textContent;
    // Counts in a title change, as in "Warnings (2)".
    let key = [item, one.tagName, one.ariaLabel ?? words?.replace(/\(\d+\)|^\d+ /, "")].join();
    while (found.has(key)) key += "+";
    found.set(key, one);
  }
  return found;
}
