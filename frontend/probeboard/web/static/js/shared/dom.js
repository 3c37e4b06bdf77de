// Builds elements. Text from a dump only ever becomes a text node.

import { t } from "./context.js";

const ICONS = {
  check: "M3 8.5l3.2 3.2L13 4.8",
  close: "M4 4l8 8M12 4l-8 8",
  copy: "M5.5 5.5h8v8h-8zM10.5 3v-.5h-8v8H3",
  down: "M4 6l4 4 4-4",
  download: "M8 2v8M4.5 7L8 10.5 11.5 7M2.5 13.5h11",
  link: "M6.5 9.5l3-3M7 4.5l1-1a3.18 3.18 0 014.5 4.5l-1 1M9 11.5l-1 1A3.18 3.18 0 013.5 8l1-1",
  more: "M3 8h.5M7.75 8h.5M12.5 8h.5",
  right: "M6 4l4 4-4 4",
  up: "M4 10l4-4 4 4",
  upload: "M8 11V2.5M4.5 6L8 2.5 11.5 6M2.5 13.5h11",
  zoom: "M7 2.5a4.5 4.5 0 100 9 4.5 4.5 0 000-9zM10.5 10.5l3 3",
};

/** `h("p.muted", { title }, "text")`. Properties are optional, and falsy children are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes.filter(Boolean));
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.includes("-") || name === "role") element.setAttribute(name, value);
    else element[name] = value;
  }
  return fill(element, rest);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Like `h`, for a drawing. */
export function svg(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, children);
}

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: ICONS[name] }));

export const muted = (...text) => h("span.muted", ...text);

export const button = (content, onclick, style = "") =>
  h(`button.${style}`, { type: "button", onclick: oneAtATime(onclick) }, content);

/** While an async action is under way, a second click does not start it again. */
export function oneAtATime(action) {
  let isBusy = false;
  return async (event) => {
    if (isBusy) return event.preventDefault();
    isBusy = true;
    try {
      await action(event);
    } finally {
      isBusy = false;
    }
  };
}

export const iconButton = (name, label, onclick) =>
  h("button.square", { type: "button", title: label, "aria-label": label, onclick }, icon(name));

export const card = (title, actions, ...content) =>
  h("section.card", h("header", h("h2", title), h(".actions", actions)), content);

export const folded = (summary, ...content) => h("details.folded", h("summary", summary), content);

/** Shows a select's label before it, where its options would not explain themselves. */
export const captioned = (control) => h("label.captioned", muted(control.ariaLabel), control);

export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", hint));

/** `options` are pairs of a value and its text. */
export function select(label, options, value, onChoose) {
  const items = options.map(([key, text]) =>
    h("option", { value: key, selected: `${key}` === `${value ?? ""}` }, text),
  );
  return h(
    "select",
    { "aria-label": label, title: label, onchange: ({ target }) => onChoose?.(target.value) },
    items,
  );
}

/** Changes a select in place, since a new one would close its list and lose the focus. */
export function setOptions(element, options, value) {
  const shown = [...element.options].map((option) => [option.value, option.textContent]);
  if (`${shown}` !== `${options}`)
    fill(
      element,
      options.map(([key, text]) => h("option", { value: key }, text)),
    );
  if (element.value !== `${value ?? ""}`) element.value = value ?? "";
  return element;
}

/** A heading that ends in `#` is that of a column of numbers. */
export function table(headings, rows) {
  const style = (column) => (headings[column].endsWith("#") ? "number" : "");
  const head = headings.map((text, column) =>
    h(`th.${style(column)}`, { scope: "col" }, text.replace(/#$/, "")),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      cells.map((cell, column) => h(`td.${style(column)}`, cell)),
    ),
  );
  return h("table", h("thead", h("tr", head)), h("tbody", body));
}

export function menu(summary, items, label) {
  const element = h(
    "details.menu",
    h("summary.button", { "aria-label": label, title: label }, summary),
    h(".items", items),
  );
  const close = () => {
    element.open = false;
    element.firstChild.focus();
  };
  element.lastChild.addEventListener("click", close, { capture: true });
  element.addEventListener("keydown", ({ key }) => key === "Escape" && close());
  return element;
}

export function toast(message, style = "") {
  const dismiss = () => element.remove();
  const element = h(
    `.toast.${style}`,
    h("span", message),
    style && iconButton("close", t("Close"), dismiss),
  );
  const toasts = document.getElementById("toasts");
  toasts.append(element);
  toasts.togglePopover(false); // shown anew, it rises above a dialog that has opened since
  toasts.showPopover();
  if (!style) setTimeout(dismiss, 2500);
}

export async function copy(text) {
  if (navigator.clipboard) await navigator.clipboard.writeText(text);
  else {
    // A server on plain HTTP is not a secure context, and has only the old way.
    const area = h("textarea.offscreen", { value: text });
    (document.querySelector("dialog[open]") ?? document.body).append(area);
    area.select();
    document.execCommand("copy");
    area.remove();
  }
  toast(t("Copied"));
}

export const snippet = (code) =>
  h(
    ".snippet",
    h("pre", code),
    iconButton("copy", t("Copy"), () => copy(code)),
  );

export function debounced(action, milliseconds = 200) {
  let timer;
  return (...values) => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds, ...values);
  };
}
