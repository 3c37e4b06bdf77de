// The REST API.

import { context, t, url } from "./context.js";

export class ApiError extends Error {
  /** `status` is 0 if the server was not reached. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const AWAY = [0, 502, 503, 504]; // statuses
const RETRY_MILLISECONDS = 2000;

function unreachable() {
  dispatchEvent(new Event("serveraway"));
  return new ApiError(t("The server cannot be reached."), 0);
}

export const apiUrl = (path, query) => url(`/api/v1${path}`, query);

export async function request(method, path, options) {
  const response = await respond(method, path, options);
  if (response.status === 204) return null;
  return response.json().catch((error) => {
    throw error instanceof TypeError ? unreachable() : error; // it was cut off
  });
}

/** The response, unless it is a refusal. */
export async function respond(method, path, { query, json, body, headers, ...options } = {}) {
  const content = json
    ? { body: JSON.stringify(json), headers: { "Content-Type": "application/json" } }
    : { body, headers };
  const response = await fetch(apiUrl(path, query), { method, ...options, ...content }).catch(
    (error) => {
      throw options.signal?.aborted ? error : unreachable();
    },
  );
  dispatchEvent(new Event(AWAY.includes(response.status) ? "serveraway" : "serverthere"));
  if (response.status === 401 && path !== "/session") {
    location.assign(url("/sign-in", { next: location.pathname + location.search }));
  }
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    const { status } = response;
    throw new ApiError(problem.detail ?? t("The server answered {status}.", { status }), status);
  }
  return response;
}

export const get = (path, query) => request("GET", path, { query });

/** Like `get`, with reasons in the page's language. */
export const getTranslated = (path, query) => get(path, { ...query, language: context.language });

export async function everyItem(path, query = {}) {
  const items = [];
  let cursor;
  do {
    const page = await get(path, { ...query, cursor, limit: 2000 });
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor);
  return items;
}

/** Queues a job with a page of its own, and goes there. */
export async function startAndOpen(collection, json, path = `/${collection}`) {
  const { id } = await request("POST", path, { json });
  await leaveFor(`/${collection}/${id}`);
}

/** Resolves only if the user comes back, so what was pressed stays busy while the next page loads. */
export function leaveFor(path) {
  location.assign(url(path));
  return new Promise((resolve) => addEventListener("pageshow", resolve, { once: true }));
}

/** Tries until the server answers, or refuses for good. */
export async function patiently(action) {
  for (;;) {
    try {
      return await action();
    } catch (error) {
      if (error.status !== 0 && !(error.status >= 500)) throw error;
      await pause(RETRY_MILLISECONDS);
    }
  }
}

export const isActive = (job) => job.status === "queued" || job.status === "running";

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
