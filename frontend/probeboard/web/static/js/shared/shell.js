// What every page does: the header's switches, menus, and reporting what went wrong.

import { request } from "./api.js";
import "./connection.js";
import { context, url } from "./context.js";
import { toast } from "./dom.js";

const YEAR = 365 * 24 * 3600;

function remember(name, value) {
  document.cookie = `probeboard-${name}=${value}; path=${url("/")}; max-age=${YEAR}; samesite=lax`;
}

const darkSystem = matchMedia("(prefers-color-scheme: dark)");

document.getElementById("language").onclick = () => {
  remember("language", context.language === "en" ? "zh" : "en");
  location.reload();
};

document.getElementById("theme").onclick = () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : darkSystem.matches;
  dataset.theme = isDark ? "light" : "dark";
  remember("theme", dataset.theme);
  dispatchEvent(new Event("themechange"));
};
darkSystem.onchange = () => dispatchEvent(new Event("themechange"));

document.getElementById("sign-out")?.addEventListener("click", async () => {
  await request("DELETE", "/session");
  location.assign(url("/sign-in"));
});

addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
});
addEventListener("unhandledrejection", ({ reason }) => toast(reason.message, "problem"));
addEventListener("error", ({ error }) => error && toast(error.message, "problem"));
