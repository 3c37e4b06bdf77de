// Choosing or dropping dumps, and showing how their uploads go.

import { pause } from "../shared/api.js";
import { t } from "../shared/context.js";
import { button, fill, h, icon, muted, toast } from "../shared/dom.js";
import { bytes } from "../shared/format.js";
import { state } from "../shared/state.js";
import { upload } from "./upload.js";

const RETRY_SECONDS = [1, 3, 10];

/** `onQueued` is called when a dump has arrived whole. */
export function uploader(onQueued) {
  const list = h("ul.uploads", { "aria-label": t("Uploads") });
  const send = (label, files) =>
    files.length
      ? track(list, { label, files, project: state.project }, onQueued)
      : toast(t("{name} is empty.", { name: label }), "problem");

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
  const sendFolder = (files) => {
    const label = files[0]?.webkitRelativePath.split("/")[0];
    if (label)
      send(
        label,
        files.map((file) => ({ file, path: file.webkitRelativePath.slice(label.length + 1) })),
      );
  };
  const sendFile = (file) => send(file.name, [{ file, path: file.name }]);
  const buttons = [
    chooser(t("Upload a folder"), { webkitdirectory: true }, sendFolder),
    chooser(t("Upload an archive"), { multiple: true }, (files) => files.forEach(sendFile)),
  ];
  acceptDrops(async (entry, file) =>
    entry?.isDirectory ? send(entry.name, await filesBelow(entry)) : sendFile(file),
  );
  return { buttons, list };
}

/** An upload that is cut short resumes by itself a few times, and then when the user says so. */
async function track(list, dump, onQueued) {
  const [bar, amount] = [h("progress", { "aria-label": t("Progress") }), muted()];
  const item = list.appendChild(h("li.card"));
  const stop = new AbortController();
  const cancel = button(t("Cancel"), () => (stop.abort(), item.remove()), "link");
  const onProgress = (sent, total) => {
    Object.assign(bar, { max: total, value: sent });
    amount.textContent = `${bytes(sent)} / ${bytes(total)}`;
  };
  fill(item, h("strong", dump.label), bar, amount, cancel);
  for (let attempt = 0; !stop.signal.aborted; attempt += 1) {
    try {
      await upload(dump, onProgress, stop.signal);
      await onQueued();
      return item.remove();
    } catch (error) {
      if ((error.status === 0 || error.status >= 502) && attempt < RETRY_SECONDS.length) {
        amount.textContent = t("The connection was lost. Trying again…");
        await pause(1000 * RETRY_SECONDS[attempt]);
      } else {
        const resume = button(t("Resume"), () => (item.remove(), track(list, dump, onQueued)));
        return fill(
          item,
          h("strong", dump.label),
          h("span.problem", { role: "alert" }, error.message),
          resume,
          cancel,
        );
      }
    }
  }
}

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
