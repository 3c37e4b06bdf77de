// What differed between two runs before any number did.

import { t } from "./context.js";
import { h, muted, table } from "./dom.js";
import { percent } from "./format.js";
import { chip } from "./labels.js";

const OPEN_UP_TO = 6; // rows

export function settingsCard({ settings }) {
  const side = (value) => (value === null ? muted(t("not set")) : h("code", value));
  const rows = settings.map(({ name, target, golden, error, moves_numerics: matters }) => [
    [h("code.name", name), " ", matters && chip(t("moves numerics"))],
    [side(target), error !== null && muted(` ${t("{error} apart", { error: percent(error) })}`)],
    side(golden),
  ]);
  const summary = h("summary", t("Settings that differ ({count})", { count: rows.length }));
  const content = table([t("Setting"), t("Target"), t("Golden")], rows);
  return (
    rows.length > 0 &&
    h(
      "section.card",
      h("details.folded.settings", { open: rows.length <= OPEN_UP_TO }, summary, content),
    )
  );
}
