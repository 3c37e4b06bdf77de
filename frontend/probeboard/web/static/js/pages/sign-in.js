import { request } from "../shared/api.js";
import { t, url } from "../shared/context.js";
import { field, fill, h } from "../shared/dom.js";
import { state } from "../shared/state.js";

const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
const failure = h("p.problem", { role: "alert" });

async function onsubmit(event) {
  event.preventDefault();
  try {
    await request("POST", "/session", { json: { token: token.value.trim() } });
    const next = new URL(state.next ?? url("/"), location.href);
    location.assign(next.origin === location.origin ? next : url("/"));
  } catch (error) {
    failure.textContent = error.status === 401 ? t("That token is not valid.") : error.message;
  }
}

const hint = t("Whoever runs this server can make one for you.");
const form = h(
  "form.card.sign-in",
  { onsubmit },
  h("h1", t("Sign in")),
  field(t("Access token"), token, hint),
  failure,
  h("button.primary", t("Sign in")),
);
fill(document.querySelector("main"), form);
token.focus();
