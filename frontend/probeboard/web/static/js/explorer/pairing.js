// Pairing calls by hand. Changes gather in a bar, and a new comparison is run with them.

import { leaveFor, request } from "../shared/api.js";
import { may, t } from "../shared/context.js";
import { button, fill, h, iconButton, muted } from "../shared/dom.js";
import { chip, label } from "../shared/labels.js";

export function handPairing(source) {
  const kept = `pairs of ${location.pathname}`; // so that they outlast a reload
  // A target call's name to its golden partner's, or to null.
  const pairs = new Map(JSON.parse(sessionStorage.getItem(kept)));
  const bar = h(".pairing-bar", { hidden: true, role: "status" });
  let waiting; // the call that was chosen first, and the side that its partner must have

  function change(action) {
    action();
    sessionStorage.setItem(kept, JSON.stringify([...pairs]));
    const prompt = waiting && t("Now select the partner of {name}.", { name: waiting.name });
    const entries = [...pairs].map(([ours, theirs]) =>
      chip(
        `${ours} ↔ ${theirs ?? t("nothing")}`,
        iconButton("close", t("Remove {name}", { name: ours }), () =>
          change(() => pairs.delete(ours)),
        ),
      ),
    );
    const rerun = async () => {
      const json = { pairs: Object.fromEntries(pairs) };
      const { id } = await request("POST", `${source.path}/rerun`, { json });
      sessionStorage.removeItem(kept);
      await leaveFor(`/comparisons/${id}`);
    };
    const discard = () => change(() => (waiting = pairs.clear()));
    fill(
      bar,
      h(".spread", prompt, entries),
      button(t("Discard"), discard),
      pairs.size > 0 && button(t("Run again with these"), rerun, "primary"),
    );
    bar.hidden = !waiting && !pairs.size;
    source.dispatchEvent(new Event("actions"));
  }

  function actions(detail) {
    const { node, target, golden } = detail;
    if (!may("write")) return null;
    const action = (text, effect) => button(text, () => change(effect), "small");
    if (waiting) {
      const partner = detail[waiting.needs]?.name;
      const complete = () => {
        pairs.set(
          ...(waiting.needs === "golden" ? [waiting.name, partner] : [partner, waiting.name]),
        );
        waiting = null;
      };
      if (partner && node.phase !== waiting.phase)
        return muted(t("The partner must be a {phase} call.", { phase: label(waiting.phase) }));
      return partner && action(t("Pair with this call"), complete);
    }
    const begin = () =>
      (waiting = {
        name: (target ?? golden).name,
        needs: target ? "golden" : "target",
        phase: node.phase,
      });
    return [
      action(t("Pair with…"), begin),
      target && golden && action(t("Unpair"), () => pairs.set(target.name, null)),
    ];
  }

  change(() => null);
  return { bar, actions };
}
