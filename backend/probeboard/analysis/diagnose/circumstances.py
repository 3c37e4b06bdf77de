"""What else differs at a call that is at fault, which may be the reason."""

from probeboard.analysis.diagnose.arguments import SETTING_PREFIX, is_setting, values_of
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.families import Family
from probeboard.analysis.diagnose.wording import Wording
from probeboard.analysis.reasons import Detail
from probeboard.analysis.results import Statement
from probeboard.trace import Phase
from probeboard.trace.arrays import ABSENT, Bools


class Circumstances:
    def __init__(self, facts: Facts, changed: Bools) -> None:
        """`changed` marks the rows of changed arguments."""
        self.facts, self.alignment, self.changed = facts, facts.alignment, changed
        self.wording = Wording(facts)

    def setting_behind(self, node: int, argument: int) -> list[Statement]:
        """An operator's argument is often a setting of its module, which has a better name."""
        module, values = int(self.alignment.parent[node]), values_of(self.facts, argument)
        return [
            Statement.of(
                Detail.FROM_SETTING, name=self.wording.key(row).removeprefix(SETTING_PREFIX)
            )
            for row in ([] if module == ABSENT else self.changed_in(module))
            if is_setting(self.facts, row) and values_of(self.facts, row) == values
        ][:1]

    def changed_in(self, node: int) -> list[int]:
        """The changed arguments of a call, or of the forward call behind it."""
        facts = self.facts
        rows = [
            row
            for one in (node, facts.node_forward[node])
            if one != ABSENT
            for row in facts.rows_of(one)
        ]
        # A private setting, such as which attention to use, says how and not what.
        return [row for row in rows if self.changed[row] and "._" not in self.wording.key(row)]

    def draws_at_random(self, node: int) -> bool:
        facts = self.facts
        if facts.node_phase[node] != Phase.FORWARD:
            return False
        slots = self.alignment.target.slots
        drops = any(
            "dropout" in slots.form_of(slot).key
            and isinstance(slots.value[slot], float)
            and slots.value[slot] > 0
            for slot in self.alignment.target.slots_of(self.alignment.target_call[node])
        )
        is_off = any(
            slots.form_of(slot).key.endswith(("train", "training")) and slots.value[slot] is False
            for slot in self.alignment.target.slots_of(self.alignment.target_call[node])
        )
        return bool(facts.node_family[node] == Family.RANDOM or drops) and not is_off

    def doubts(self, node: int) -> list[Statement]:
        """What is not known to agree, among the things that a call was given."""
        facts, alignment = self.facts, self.alignment
        inputs = [row for row in facts.rows_of(node) if not facts.is_output[row]]
        ours, theirs = alignment.slot_columns("kind", ABSENT)
        unmatched = [row for row in inputs if ours[row] != theirs[row]]
        if unmatched and not alignment.reworded[node]:
            row = unmatched[0]
            given = self.wording.given(row)
            return [
                Statement.of(
                    Detail.GIVEN_OTHERWISE,
                    name=self.wording.key(row),
                    target=given[0],
                    golden=given[1],
                )
            ]
        if facts.node_family[node] == Family.PERIODIC and facts.error[inputs].any():
            return [Statement.of(Detail.ANGLE_ROUNDED, size=float(facts.magnitude[inputs].max()))]
        if any(facts.is_blind[row] and facts.size[row] > 1 for row in inputs):
            return [Statement.of(Detail.ORDER_UNSEEN)]
        return []

    def wiring(self, row: int) -> list[Statement]:
        ours, theirs = (int(producers[row]) for producers in self.facts.producers)
        if ABSENT in (ours, theirs) or ours == theirs:
            return []
        names = self.alignment.call_column("name")[self.facts.node[[ours, theirs]]]
        if names[0] == names[1]:  # two results of one call
            names = names + [f".{self.wording.name(one)}" for one in (ours, theirs)]
        return [Statement.of(Detail.REWIRED, target=names[0], golden=names[1])]
