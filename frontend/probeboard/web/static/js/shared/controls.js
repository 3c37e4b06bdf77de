// Controls that are bound to one key of the address.

import { button, debounced, h, select } from "./dom.js";
import { state, update, watch } from "./state.js";

/** The first of the `options` is the default. */
export const chosen = (key, options) =>
  (options.find(([value]) => `${value}` === state[key]) ?? options[0])[0];

export function boundSelect(key, label, options) {
  const element = select(label, options, null, (value) => update({ [key]: value }));
  watch([key], () => (element.value = chosen(key, options)));
  return element;
}

export function boundSwitch(key, label, options) {
  const buttons = options.map(([value, text], place) =>
    button(text, () => update({ [key]: place ? value : null })),
  );
  watch([key], () =>
    options.forEach(
      ([value], place) => (buttons[place].ariaPressed = value === chosen(key, options)),
    ),
  );
  return h(".switch", { role: "group", "aria-label": label }, buttons);
}

export function boundSearch(key, label) {
  const oninput = debounced(() => update({ [key]: element.value.trim() }));
  const element = h("input", { type: "search", placeholder: label, "aria-label": label, oninput });
  watch(
    [key],
    () => element.value.trim() !== (state[key] ?? "") && (element.value = state[key] ?? ""),
  );
  shortcut("/", () => element.focus());
  return element;
}

export function shortcut(key, action) {
  addEventListener("keydown", (event) => {
    const isBusy = event.target.closest?.("input, textarea, select, dialog");
    if (event.key !== key || isBusy || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}
