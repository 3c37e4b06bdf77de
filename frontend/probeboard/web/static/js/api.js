// The REST API.

export const ROOT = document.documentElement.dataset.root;

export async function request(method, path, { query = {}, json, body, headers = {} } = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null);
  const response = await fetch(`${ROOT}/api/v1${path}?${new URLSearchParams(given)}`, {
    method,
    body: json ? JSON.stringify(json) : body,
    headers: json ? { "Content-Type": "application/json" } : headers,
  });
  if (!response.ok) {
    const problem = await response.json().catch(() => ({}));
    throw new Error(problem.detail ?? `The server answered ${response.status}.`);
  }
  return response.status === 204 ? null : response.json();
}

export const get = (path, query) => request("GET", path, { query });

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

export const isActive = (job) => job.status === "queued" || job.status === "running";

/** Polls a run or an analysis until its job ends, and resolves to its last state. */
export async function follow(path, onProgress = () => {}) {
  for (let pause = 100; ; pause = Math.min(pause * 1.5, 2000)) {
    const job = await get(path);
    if (!isActive(job)) return job;
    onProgress(job);
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}
