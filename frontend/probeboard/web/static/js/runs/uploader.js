// Choosing or dropping dumps, and showing how their uploads go.

import { runLink } from "../shared/analysis-page.js";
import { AWAY, get, isActive, patiently, pause, request } from "../shared/api.js";
import { t } from "../shared/context.js";
import { openForm } from "../shared/dialog.js";
import { button, field, fill, h, icon, iconButton, muted, toast } from "../shared/dom.js";
import { bytes } from "../shared/format.js";
import { state } from "../shared/state.js";
import { Upload } from "./upload.js";

const RETRY_SECONDS = [1, 3, 10];
const OVERTAKEN = [404, 409]; // the server has lost its place, so the upload begins again
const IMPORT_POLL_MILLISECONDS = 700;
export const FILTERS = ["search", "tag", "verdict", "module"]; // beside the project
const NAMED_IN_A_NOTICE = 5;

/** `onQueued` is called when a dump has arrived whole. */
export function uploader(onQueued) {
  const list = h("ul.uploads", { "aria-label": t("Uploads") });
  const send = (dump) => track(list, new Upload({ ...dump, project: state.project }), onQueued);
  addEventListener("beforeunload", (event) => {
    if (list.querySelector("progress")) event.preventDefault();
  });

  async function sendFolder(name, entries) {
    const json = { name, paths: entries.map(({ path }) => path) };
    const waiting = list.appendChild(
      h("li.card", h("strong", name), muted(t("Reading the files…"))),
    );
    const selection = await patiently(() => request("POST", "/uploads/selection", { json }))
      .catch((error) => notice(list, name, h("span.problem", error.message)))
      .finally(() => waiting.remove());
    if (!selection) return;
    const wanted = new Set(selection.paths);
    if (!wanted.size) return toast(t("{name} holds no dump.", { name }), "problem");
    const leftOut = json.paths.filter((path) => !wanted.has(path));
    if (leftOut.length) {
      const names = examples(leftOut);
      notice(list, name, t("Left out, as no part of the dump: {names}", { names }));
    }
    const below = (prefix) =>
      entries
        .filter(({ path }) => wanted.has(path))
        .map(({ file, path }) => ({ file, path: prefix + path }));
    const numbered = (above) =>
      void send({ label: "dump", name, files: below(`${above}${name}/`) });
    if (selection.lacks_step) askForStep(name, (step) => numbered(`step${step}/`));
    else if (selection.is_numbered) numbered("");
    else send({ label: name, files: below("") });
  }

  const chooser = (text, properties, onChosen) => {
    const onchange = ({ target: input }) => {
      onChosen([...input.files]);
      input.value = "";
    };
    return h(
      "label.button",
      icon("upload"),
      text,
      h("input.offscreen", { type: "file", onchange, ...properties }),
    );
  };
  const sendChosen = (files) => {
    const name = files[0]?.webkitRelativePath.split("/")[0];
    if (name)
      sendFolder(
        name,
        files.map((file) => ({ file, path: file.webkitRelativePath.slice(name.length + 1) })),
      );
  };
  const sendFile = (file) => send({ label: file.name, files: [{ file, path: file.name }] });
  const buttons = [
    chooser(t("Upload a folder"), { webkitdirectory: true }, sendChosen),
    chooser(t("Upload an archive"), { multiple: true }, (files) => files.forEach(sendFile)),
  ];
  acceptDrops(async (entry, file) =>
    entry?.isDirectory ? sendFolder(entry.name, await filesBelow(entry)) : sendFile(file),
  );
  return { buttons, list };
}

function askForStep(name, onAnswer) {
  const step = h("input", { type: "number", min: 0, max: 999_999_999, required: true });
  const hint = t("A browser cannot see the step folder above it. Runs are compared step by step.");
  const title = t("Which step is {name} from?", { name });
  openForm(title, field(t("Step"), step, hint), t("Upload"), () => onAnswer(step.valueAsNumber));
}

/** An upload that is cut short resumes by itself a few times, and then when the user says so. */
async function track(list, upload, onQueued) {
  const name = upload.header.name ?? upload.header.label;
  const bar = h("progress", { "aria-label": t("Progress") });
  const amount = muted(t("Reading the files…"));
  const item = list.appendChild(h("li.card"));
  const cancel = button(t("Cancel"), () => (item.remove(), upload.cancel()), "link");
  const onProgress = (sent, total) => {
    Object.assign(bar, { max: total || 1, value: sent });
    amount.textContent = `${bytes(sent)} / ${bytes(total)}`;
  };
  fill(item, h("strong", name), bar, amount, cancel);
  for (let attempt = 0; !upload.isCancelled; attempt += 1) {
    try {
      const run = await upload.send(onProgress);
      item.remove();
      if (run.duplicate) notice(list, name, describeDuplicate(run));
      else followImport(list, run);
      return onQueued();
    } catch (error) {
      const mayRetry = attempt < RETRY_SECONDS.length;
      if (mayRetry && AWAY.includes(error.status)) {
        amount.textContent = t("The connection was lost. Trying again…");
        await pause(1000 * RETRY_SECONDS[attempt]);
      } else if (!mayRetry || !OVERTAKEN.includes(error.status)) {
        const resume = button(t("Resume"), () => (item.remove(), track(list, upload, onQueued)));
        const cause = h("span.problem", { role: "alert" }, error.message);
        return fill(item, h("strong", name), cause, resume, cancel);
      }
    }
  }
}

/** The list of runs would tell how it ends, but a search may keep it out of that list. */
async function followImport(list, run) {
  while (isActive(run)) {
    await pause(IMPORT_POLL_MILLISECONDS);
    const { id } = run;
    run = await patiently(() => get(`/runs/${id}`)).catch(() => ({ status: "deleted" }));
  }
  if (run.status === "failed") notice(list, run.name, h("span.problem", run.error));
  else if (run.status === "done" && FILTERS.some((key) => state[key]))
    notice(list, run.name, runLink(run.id, t("It has arrived. The filters may hide it.")));
}

const describeDuplicate = ({ id, name, mended }) => [
  t("These files are already run {id}:", { id }),
  " ",
  runLink(id, name),
  mended.length > 0 &&
    ` · ${t("Its damaged files are now whole: {names}", { names: examples(mended) })}`,
];

function notice(list, name, content) {
  const close = iconButton("close", t("Close"), () => item.remove());
  const item = h(
    "li.card",
    h("strong", name),
    h("span.notice", { role: "status" }, content),
    close,
  );
  list.append(item);
}

const examples = (names) =>
  names.slice(0, NAMED_IN_A_NOTICE).join(", ") +
  (names.length > NAMED_IN_A_NOTICE ? ` … (${names.length})` : "");

function acceptDrops(onDropped) {
  const overlay = document.body.appendChild(
    h(".drop-overlay", { hidden: true }, h("p", t("Drop a dump's folder or archive"))),
  );
  const isWelcome = ({ dataTransfer }) =>
    dataTransfer.types.includes("Files") && !document.querySelector("dialog[open]");
  addEventListener("dragover", (event) => {
    if (!isWelcome(event)) return;
    event.preventDefault();
    overlay.hidden = false;
  });
  overlay.ondragleave = () => (overlay.hidden = true);
  addEventListener("drop", (event) => {
    if (!isWelcome(event)) return;
    event.preventDefault();
    overlay.hidden = true;
    for (const item of event.dataTransfer.items)
      if (item.kind === "file") onDropped(item.webkitGetAsEntry(), item.getAsFile());
  });
}

async function filesBelow(folder, prefix = "") {
  const reader = folder.createReader();
  const found = [];
  for (
    let batch;
    (batch = await new Promise((...settle) => reader.readEntries(...settle))).length;
  ) {
    for (const entry of batch) {
      const path = prefix + entry.name;
      if (entry.isDirectory) found.push(await filesBelow(entry, `${path}/`));
      else found.push({ path, file: await new Promise((...settle) => entry.file(...settle)) });
    }
  }
  return found.flat();
}
