// Builds elements. Text from a dump only ever becomes a text node.

export const byId = (id) => document.getElementById(id);

export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const muted = (...text) => h("span", { className: "muted" }, ...text);

export const badge = (name) => h("span", { className: `badge ${name}` }, name.replace("_", " "));

export const link = (text, onclick) => h("button", { className: "link", onclick }, text);

export function showProblem(message) {
  Object.assign(byId("problem"), { textContent: message ?? "", hidden: !message });
}

addEventListener("unhandledrejection", (event) => showProblem(event.reason.message));
addEventListener("error", (event) => showProblem(event.message));
