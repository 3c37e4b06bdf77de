// The verdict of a page that browses calls: its suspects select their call and show their marks.

import { t } from "../shared/context.js";
import { button, icon } from "../shared/dom.js";
import { verdictCard } from "../shared/verdict.js";
import { noteChip } from "./call-list.js";

export const scrollToCalls = () =>
  document.querySelector(".split").scrollIntoView({ block: "nearest" });

/** `ifExpected(suspect, note)` is a further action for one that is marked so. */
export function linkedVerdict(source, result, aside, ifExpected) {
  const onSelect = async (suspect) => {
    await source.goTo(suspect, { push: true });
    scrollToCalls();
  };
  const actions = (suspect) => {
    const note = source.noteOn({
      run: source.runs.target,
      step: suspect.step,
      rank: suspect.joined_call ? 0 : suspect.rank,
      name: suspect.joined_call ?? suspect.call,
    });
    return [
      note && noteChip(note),
      note?.mark === "expected" && ifExpected?.(suspect, note),
      suspect.slot && button([icon("zoom"), t("Inspect")], () => source.inspect(suspect), "small"),
    ];
  };
  const card = verdictCard(result, { onSelect, actions, aside });
  source.addEventListener("notes", card.redrawActions);
  source.watchCall(card.highlight);
  return card;
}
