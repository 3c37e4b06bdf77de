// Pairing calls by hand. Changes gather in a bar, and a new comparison is run with them.

import { startAndOpen } from "../shared/api.js";
import { t } from "../shared/context.js";
import { button, fill, h, iconButton } from "../shared/dom.js";
import { chip } from "../shared/labels.js";

export function handPairing(source) {
  const pairs = new Map(); // a target call's name to its golden partner's, or to null
  const bar = h(".pairing-bar", { hidden: true, role: "status" });
  let waiting; // the call that was chosen first, and the side that its partner must have

  function change(action) {
    action();
    const prompt = waiting && t("Now select the partner of {name}.", { name: waiting.name });
    const entries = [...pairs].map(([ours, theirs]) =>
      chip(
        `${ours} ↔ ${theirs ?? t("nothing")}`,
        iconButton("close", t("Remove {name}", { name: ours }), () =>
          change(() => pairs.delete(ours)),
        ),
      ),
    );
    const rerun = () =>
      startAndOpen("comparisons", { pairs: Object.fromEntries(pairs) }, `${source.path}/rerun`);
    const discard = () => change(() => (waiting = pairs.clear()));
    fill(
      bar,
      h(".spread", prompt, entries),
      button(t("Discard"), discard),
      pairs.size > 0 && button(t("Run again with these"), rerun, "primary"),
    );
    bar.hidden = !waiting && !pairs.size;
    source.dispatchEvent(new Event("pairs"));
  }

  function actions(detail) {
    const { target, golden } = detail;
    const action = (text, effect) => button(text, () => change(effect), "small");
    if (waiting) {
      const partner = detail[waiting.needs]?.name;
      const complete = () => {
        pairs.set(
          ...(waiting.needs === "golden" ? [waiting.name, partner] : [partner, waiting.name]),
        );
        waiting = null;
      };
      return partner && action(t("Pair with this call"), complete);
    }
    const begin = () =>
      (waiting = { name: (target ?? golden).name, needs: target ? "golden" : "target" });
    return [
      action(t("Pair with…"), begin),
      target && golden && action(t("Unpair"), () => pairs.set(target.name, null)),
    ];
  }

  return { bar, actions };
}
