// What the server told this page, and its words in the reader's language.

export const context = JSON.parse(document.getElementById("context").textContent);

/** The English text is its own key. `{name}` is filled from `values`, and `(s)` agrees with `count`. */
export function t(english, values = {}) {
  const template =
    context.messages[english] ?? english.replace("(s)", `${values.count}` === "1" ? "" : "s");
  return template.replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

/** The address of a page or a route, below the server's path prefix. */
export function url(path, query = {}) {
  const given = Object.entries(query)
    .flatMap(([name, value]) => [value].flat().map((one) => [name, one]))
    .filter(([, value]) => value !== undefined && value !== null && value !== "");
  return `${context.root}${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

const SCOPES = ["read", "write", "admin"];

/** Whether the reader's token has that scope. What it would be refused is not offered. */
export const may = (scope) => SCOPES.indexOf(context.scope) >= SCOPES.indexOf(scope);
