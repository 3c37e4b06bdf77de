// What differed between two runs before any number did.

import { t } from "./context.js";
import { card, h, muted, table } from "./dom.js";
import { percent } from "./format.js";
import { chip } from "./labels.js";

const SHOWN = 4; // the rest are folded

export function settingsCard({ settings }) {
  const side = (value) => (value === null ? muted(t("not set")) : h("code", value));
  const rows = settings.map(({ name, target, golden, error, moves_numerics: matters }) => [
    [h("code.name", name), " ", matters && chip(t("moves numerics"))],
    [side(target), error !== null && muted(` ${t("{error} apart", { error: percent(error) })}`)],
    side(golden),
  ]);
  const listing = (part) => table([t("Setting"), t("Target"), t("Golden")], part);
  const rest = rows.slice(SHOWN);
  const more = h(
    "details.folded",
    h("summary", t("{count} more settings", { count: rest.length })),
    listing(rest),
  );
  const title = t("Settings that differ ({count})", { count: rows.length });
  return (
    rows.length > 0 && card(title, null, listing(rows.slice(0, SHOWN)), rest.length > 0 && more)
  );
}
