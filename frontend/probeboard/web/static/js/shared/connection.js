// @ts-check
// Says so while the server cannot be reached, and finds out when it is back.

import { get } from "./api.js";
import { t } from "./context.js";
import { h } from "./dom.js";

const PROBE_MILLISECONDS = 2000;

const banner = h("p.connection", { role: "status" });
let timer = 0;

document.querySelector("main")?.before(banner);

addEventListener("serveraway", () => {
  if (timer) return;
  banner.textContent = t("The connection is lost, so this page may be out of date. Trying again…");
  document.body.classList.add("away");
  timer = setInterval(() => get("/session").catch(() => null), PROBE_MILLISECONDS);
});

addEventListener("serverthere", () => {
  if (!timer) return;
  clearInterval(timer);
  [timer, banner.textContent] = [0, ""];
  document.body.classList.remove("away");
  dispatchEvent(new Event("reconnected"));
});
