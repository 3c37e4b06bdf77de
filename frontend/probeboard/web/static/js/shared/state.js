// The address is the page's state, so every view can be reloaded, shared and gone back to.

const watchers = [];

/** Values are text. */
export const state = {};

/** Null removes a key. Only a change with `push` is a stop for the Back button. */
export function update(changes, { push = false } = {}) {
  const query = new URLSearchParams(location.search);
  for (const [key, value] of Object.entries(changes)) {
    if (value === null || value === undefined || value === "" || value === false) query.delete(key);
    else query.set(key, value);
  }
  history[push ? "pushState" : "replaceState"](
    null,
    "",
    `${location.pathname}${query.size ? `?${query}` : ""}`,
  );
  read();
}

/** Calls `draw` now, and whenever one of the keys changes. It is given those that did. */
export function watch(keys, draw) {
  watchers.push({ keys, draw });
  draw(keys);
}

function read() {
  const now = Object.fromEntries(new URLSearchParams(location.search));
  const changed = Object.keys({ ...state, ...now }).filter((key) => state[key] !== now[key]);
  for (const key of changed) state[key] = now[key];
  for (const { keys, draw } of [...watchers]) {
    const theirs = keys.filter((key) => changed.includes(key));
    if (theirs.length) draw(theirs);
  }
}

addEventListener("popstate", read);
read();
