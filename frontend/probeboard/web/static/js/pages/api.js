// @ts-check
// Lets a reader of the API's reference send a request, and shows it as a curl command.

import { context, may, t, url } from "../shared/context.js";
import { openDialog } from "../shared/dialog.js";
import { field, fill, h, muted, oneAtATime, select, snippet } from "../shared/dom.js";
import { bytes } from "../shared/format.js";
import { badge } from "../shared/labels.js";

/** @typedef {any} Schema a part of the OpenAPI document */
/** @typedef {{ name: string, place: string, isList: boolean, input: HTMLInputElement }} Entry */

const SHOWN_BYTES = 200_000; // of an answer, which may be a whole dump

/** @type {Schema} */
let openapi;

for (const opener of document.querySelectorAll(".routes button")) {
  const { method = "", path = "" } = /** @type {HTMLElement} */ (opener).dataset;
  if (method !== "get" && !may("write")) opener.remove();
  const open = async () => {
    openapi ??= await (await fetch(url("/openapi.json"))).json();
    openTrial(method.toUpperCase(), path, openapi.paths[path][method]);
  };
  opener.addEventListener("click", oneAtATime(open));
}

/** @param {string} method @param {string} path @param {Schema} operation */
function openTrial(method, path, { description, parameters = [], requestBody }) {
  const [type, content] = Object.entries(requestBody?.content ?? {})[0] ?? [];
  const body = resolved(content?.schema ?? {});
  /** @type {(name: string, schema: Schema) => Schema} */
  const part = (name, schema) => ({
    name,
    schema,
    in: "form",
    required: body.required?.includes(name),
  });
  const parts = type === "multipart/form-data" ? Object.entries(body.properties) : [];
  const raw = type === "application/octet-stream" && { ...part("body", body), in: "body" };
  const fields = [...parameters, ...parts.map((one) => part(...one)), ...(raw ? [raw] : [])];
  const entries = fields.map(entryOf);
  const text = JSON.stringify(exampleOf(body), null, 2);
  const json =
    type === "application/json" && h("textarea", { value: text, rows: 7, spellcheck: false });
  const answer = h(".stack", { role: "status" });
  const send = oneAtATime(async () => {
    const { address, options, command } = requestOf(
      method,
      path,
      entries,
      json ? json.value : undefined,
    );
    const response = await fetch(address, options).catch(() => null);
    const outcome = response
      ? await describe(response)
      : h("p.problem", t("The server cannot be reached."));
    fill(answer, snippet(command), outcome);
  });
  /** @param {Event} event */
  const onsubmit = (event) => (event.preventDefault(), send(event));
  const form = h(
    "form",
    { onsubmit },
    h("p.muted", { lang: "en" }, description?.replaceAll("`", "")),
    h(
      ".parameters",
      entries.map(({ name, input }) => field(`${name}${input.required ? " *" : ""}`, input, null)),
    ),
    json && field("JSON", json, null),
    h(
      "footer.spread",
      method !== "GET" && muted(t("It really changes this server.")),
      h(`button.${method === "DELETE" ? "danger" : "primary"}`, t("Send")),
    ),
    answer,
  );
  openDialog(h("span.name", `${method} ${path}`), form, "trial");
}

/** @type {(schema: Schema) => Schema} */
function resolved(schema) {
  if (schema.$ref) return resolved(openapi.components.schemas[schema.$ref.split("/").at(-1)]);
  return schema.anyOf ? { default: schema.default, ...resolved(schema.anyOf[0]) } : schema;
}

/** @type {(parameter: Schema) => Entry} */
function entryOf({ name, in: place, required, schema: given }) {
  const schema = resolved(given);
  const choices = schema.type === "boolean" ? ["true", "false"] : schema.enum;
  const isFile = schema.format === "binary" || schema.contentMediaType;
  const [options, isList] = [
    [...(required ? [] : [""]), ...(choices ?? [])],
    schema.type === "array",
  ];
  const input = choices
    ? select(
        name,
        options.map((one) => [one, one]),
        null,
        null,
      )
    : h("input", { type: isFile ? "file" : "text", placeholder: isList ? "a, b" : schema.default });
  input.required = Boolean(required);
  return { name, place, isList, input };
}

/**
 * With what is required; or with every field, if nothing is.
 * @type {(schema: Schema) => unknown}
 */
function exampleOf(given) {
  const schema = resolved(given);
  if (!schema.properties) {
    const blanks = { string: "", integer: 1, number: 0, boolean: false, array: [], object: {} };
    return schema.enum?.[0] ?? blanks[/** @type {keyof blanks} */ (schema.type)] ?? null;
  }
  /** @type {string[]} */
  const names = schema.required ?? Object.keys(schema.properties);
  const value = (/** @type {string} */ name) =>
    schema.required ? exampleOf(schema.properties[name]) : null;
  return Object.fromEntries(names.map((name) => [name, value(name)]));
}

/** @param {string} method @param {string} path @param {Entry[]} entries @param {string | undefined} json */
function requestOf(method, path, entries, json) {
  const [query, form, headers] = [new URLSearchParams(), new FormData(), new Headers()];
  const flags = context.signedIn ? ['-H "Authorization: Bearer $PROBEBOARD_TOKEN"'] : [];
  /** @type {BodyInit | undefined} */
  let body = json;
  for (const { name, place, isList, input } of entries.filter(({ input }) => input.value)) {
    const [file, { value }] = [input.files?.[0], input];
    if (place === "path") path = path.replace(`{${name}}`, encodeURIComponent(value));
    else if (place === "query")
      for (const one of isList ? value.split(",") : [value]) query.append(name, one.trim());
    else if (place === "header") {
      headers.set(name, value);
      flags.push(`-H ${quoted(`${name}: ${value}`)}`);
    } else if (place === "form") {
      (body = form).set(name, file ?? value);
      flags.push(
        file
          ? `-F ${quoted(`${name}=@${file.name}`)}`
          : `--form-string ${quoted(`${name}=${value}`)}`,
      );
    } else {
      body = file;
      flags.push(`--data-binary ${quoted(`@${file?.name}`)}`);
    }
  }
  if (json !== undefined) {
    headers.set("Content-Type", "application/json");
    flags.push(`--json ${quoted(json.replace(/\n\s*/g, " "))}`);
  }
  const address = `${location.origin}${url(path)}${query.size ? `?${query}` : ""}`;
  const command = ["curl", ...(method === "GET" ? [] : ["-X", method]), ...flags, quoted(address)];
  return { address, options: { method, headers, body }, command: command.join(" ") };
}

/** @type {(text: string) => string} */
const quoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

/** @param {Response} response */
async function describe(response) {
  const type = response.headers.get("content-type") ?? "";
  const status = h(
    "p.spread",
    badge(response.ok ? "clean" : "failed", `${response.status}`),
    muted(type),
  );
  const reader = response.body?.getReader();
  if (!reader || !/json|^text/.test(type)) {
    await reader?.cancel();
    return status;
  }
  const [chunks, decoder] = [[""], new TextDecoder()];
  let size = 0;
  for (
    let part;
    size < SHOWN_BYTES && !(part = await reader.read()).done;
    size += part.value.length
  )
    chunks.push(decoder.decode(part.value, { stream: true }));
  await reader.cancel();
  const [text, isCut] = [chunks.join("").slice(0, SHOWN_BYTES), size >= SHOWN_BYTES];
  const isJson = text && !isCut && type.includes("json");
  const shown = snippet(isJson ? JSON.stringify(JSON.parse(text), null, 2) : text);
  shown.firstChild.tabIndex = 0;
  return [
    status,
    text && shown,
    isCut && muted(t("Only the first {size} are shown.", { size: bytes(SHOWN_BYTES) })),
  ];
}
