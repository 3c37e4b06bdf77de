// What differed between two runs before any number did.

import { t } from "./context.js";
import { folded, h, muted, table } from "./dom.js";
import { percent } from "./format.js";
import { chip } from "./labels.js";

export function settingsList(settings) {
  const side = (value) => (value === null ? muted(t("not set")) : h("code", value));
  const rows = settings.map(({ name, target, golden, error, moves_numerics: matters }) => [
    [h("code.name", name), " ", matters && chip(t("moves numerics"))],
    [side(target), error !== null && muted(` ${t("{error} apart", { error: percent(error) })}`)],
    side(golden),
  ]);
  const title = t("Settings that differ ({count})", { count: rows.length });
  const names = h("code.preview", settings.map(({ name }) => name).join(", "));
  return folded([title, names], table([t("Setting"), t("Target"), t("Golden")], rows));
}
