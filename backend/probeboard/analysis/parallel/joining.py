"""Turns the ranks of two runs into two traces of one process each, and aligns those."""

import math
from dataclasses import replace

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.align.alignment import Pairs, pair, settle
from probeboard.analysis.options import CompareOptions
from probeboard.analysis.parallel import values
from probeboard.analysis.parallel.buffers import flat_updates
from probeboard.analysis.parallel.constants import choose_pieces
from probeboard.analysis.parallel.exemptions import plumbing
from probeboard.analysis.parallel.hands import Hand
from probeboard.analysis.parallel.hints import Hints
from probeboard.analysis.parallel.mosaic import Mosaics
from probeboard.analysis.parallel.rosters import Roster
from probeboard.analysis.parallel.team import Surveyed, Team
from probeboard.analysis.parallel.tensors import JoinedTensors
from probeboard.analysis.parallel.wording import ranks_text
from probeboard.core.warnings import Warn
from probeboard.trace import Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Array, Bools, Ints, Objects, take
from probeboard.trace.garbage import collection_paused


class Joining:
    """`piece` and `row` are by the target's slots."""

    def __init__(self, target: Team, golden: Team, options: CompareOptions) -> None:
        self.teams = self.target, self.golden = target, golden
        pairs = pair(_outline(target), _outline(golden), options.mappings)
        self._partners = pairs.sides.ours.partner, pairs.sides.theirs.partner  # by call
        ours = np.flatnonzero(pairs.partner != ABSENT)
        theirs = pairs.partner[ours]
        left, right = (
            target.skeleton.trace.slots.kind[ours],
            golden.skeleton.trace.slots.kind[theirs],
        )
        are_tensors = (left == ValueKind.TENSOR) & (right == ValueKind.TENSOR)
        are_constants = (left != ValueKind.TENSOR) & (right != ValueKind.TENSOR)

        hands = Hand(target, ours[are_tensors]), Hand(golden, theirs[are_tensors])
        is_alike = _calls_alike(pairs, ours[left != right])[hands[0].call]
        self.tensors = JoinedTensors(*hands, is_alike)
        self._constants = ours[are_constants], theirs[are_constants]

        self.row: Ints = np.full(len(pairs.partner), ABSENT)  # of `tensors`
        self.row[hands[0].slots] = np.arange(len(hands[0].slots))
        self.piece: Ints = np.full(len(pairs.partner), ABSENT)  # the one that stands for all
        self.piece[hands[0].slots] = self.tensors.piece
        self.piece[self._constants[0]] = choose_pieces(target, golden, *self._constants)
        self.alignment = self._with_plumbing(settle(pairs, self._joined(0), self._joined(1)))

    def _with_plumbing(self, alignment: Alignment) -> Alignment:
        """What only a layout makes one run do is no evidence that the other lacks."""
        ours, theirs = alignment.target_call, alignment.golden_call
        extra = take(plumbing(self.target), ours, False) & (theirs == ABSENT)
        extra |= take(plumbing(self.golden), theirs, False) & (ours == ABSENT)
        return replace(alignment, bridged=alignment.bridged | extra)

    def _joined(self, side: int) -> Trace:
        team, hand = self.teams[side], self.tensors.hands[side]
        pile, trace, tensors = team.pile, team.skeleton.trace, self.tensors
        held = _unvarying(team)
        forms = _forms(trace)
        held[hand.slots] = tensors.values[side]
        for row, slot in enumerate(hand.slots.tolist()):
            # What cannot be joined takes one shape on both sides, or that would be a finding.
            shape = (hand if tensors.is_joined[row] else tensors.theirs).splits[row].shape
            forms[slot] = forms[slot]._replace(shape=shape, sharding=None, strides=None)
        constants, chosen = self._constants[side], self.piece[self._constants[0]]
        held[constants] = pile.first[constants]
        if side == 0:
            held[hand.slots[~tensors.is_joined]] = values.unknown(1)
            odd = constants[chosen != pile.first_piece[constants]]
            held[odd] = pile.furthest[odd]
        for slot in constants[chosen == ABSENT].tolist():
            forms[slot] = forms[slot]._replace(kind=ValueKind.CONTEXT)
            held["known"][slot] = False

        locations = np.full(len(forms), None, object)
        mosaics = {}
        for row, both in tensors.mosaics.items():
            slot = int(hand.slots[row])
            locations[slot] = f"{team.surveyed.roster.label}: joined tensor {slot}"
            mosaics[locations[slot]] = both[side]
        return replace(
            trace,
            label=team.surveyed.roster.label,
            rank=0,
            slots=values.filled(trace.slots, held, forms, locations),
            tensors=Mosaics(mosaics),
            warnings=[
                *team.surveyed.warnings,
                *_absence(team),
                *team.idle_hints(),
                *_flatness(team, self._partners[side]),
                *(() if side else tensors.unreadable),
            ],
            statistics_roundoff=max(trace.statistics_roundoff, math.ulp(1)),  # of adding them up
            complete=team.surveyed.complete and not tensors.unreadable,
        )

    def remarks(self) -> dict[str, str]:
        tensors, label = self.tensors, self.target.surveyed.roster.label
        if not len(apart := np.flatnonzero(~tensors.is_joined)):
            return {}
        name = self.target.skeleton.trace.slot_name(int(tensors.ours.slots[apart[0]]))
        return {
            "unjoined": Warn.TENSORS_UNJOINED.about(
                label, count=len(apart), total=len(tensors.is_joined), name=name
            )
        }


@np.errstate(all="ignore")
def join(target: Roster, golden: Roster, options: CompareOptions) -> Joining:
    layout = options.layout
    with collection_paused():
        ours, theirs = Surveyed(target), Surveyed(golden)
        return Joining(
            Team(ours, theirs, layout.target, layout.label),
            Team(theirs, ours, layout.golden, layout.label),
            options,
        )


def join_baseline(baseline: Roster, joining: Joining, options: CompareOptions) -> Alignment:
    """With the same golden run. It takes the hints of a run that has as many ranks."""
    alike = (team.hints for team in joining.teams if team.surveyed.roster.world == baseline.world)
    hints, golden = next(alike, Hints()), joining.golden
    with collection_paused():
        team = Team(Surveyed(baseline), golden.surveyed, hints, options.layout.label)
        return Joining(team, golden, options).alignment


def _absence(team: Team) -> list[str]:
    roster, absent = team.surveyed.roster, team.surveyed.absent
    if not absent:
        return []
    return [
        Warn.JOINED_WITHOUT_RANKS.about(roster.label, step=roster.step, ranks=ranks_text(absent))
    ]


def _flatness(team: Team, partners: list[int]) -> list[str]:
    if all(partners[call] != ABSENT for call in flat_updates(team)):
        return []
    return [Warn.FLAT_BUFFERS_UNJOINED.about(team.surveyed.roster.label)]


def _forms(trace: Trace) -> Objects:
    return trace.slots.by_form(lambda form: form, object)


def _unvarying(team: Team) -> Array:
    """The values that are the same in every piece. Nothing is known of the others."""
    held = team.pile.first.copy()
    held[team.pile.varies.any(axis=1)] = values.unknown(1)
    return held


def _outline(team: Team) -> Trace:
    """Shapes and sizes would mislead the pairing, so it gets names, and weights that are whole."""
    trace, held = team.skeleton.trace, _unvarying(team)
    slots = trace.slots
    hidden = slots.role != Role.PARAMETER
    constants = held["value"].copy()
    held[hidden] = values.unknown(1)
    held["value"] = constants
    held["statistics"][slots.kind == ValueKind.NUMBER] = 0
    shapeless = slots.by_form(lambda form: form._replace(shape=()), object)
    forms = np.where(hidden, shapeless, _forms(trace))
    return replace(trace, slots=values.filled(slots, held, forms, slots.location))


def _calls_alike(pairs: Pairs, of_other_kinds: Ints) -> Bools:
    """By target call: whether its partner is the same operator, and takes the same values."""
    alike = ~pairs.reworded
    alike[pairs.sides.ours.slots.call[of_other_kinds]] = False
    return alike
