// Modal dialogs.

import { t } from "./context.js";
import { button, h, iconButton } from "./dom.js";

export function openDialog(title, content, style = "") {
  const header = h(
    "header",
    h("h2", title),
    iconButton("close", t("Close"), () => dialog.close()),
  );
  const dialog = h(
    `dialog.${style}`,
    { "aria-label": header.firstChild.textContent },
    header,
    content,
  );
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** It stays open, with the reason, if `submit` throws. */
export function openForm(title, content, action, submit, style = "primary") {
  const failure = h("p.problem", { role: "alert" });
  const confirm = h(`button.${style}`, action);
  const onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit();
      dialog.close();
    } catch (error) {
      failure.textContent = error.message;
      confirm.disabled = false;
    }
  };
  const cancel = button(t("Cancel"), () => dialog.close());
  const dialog = openDialog(
    title,
    h("form", { onsubmit }, content, failure, h("footer", cancel, confirm)),
  );
  dialog.querySelector("form :is(input, select, button)").focus();
}
