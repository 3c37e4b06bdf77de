"""Pairs the slots of two calls that do one job under different conventions."""

from collections.abc import Iterator

from probeboard.analysis.align.likeness import same_order
from probeboard.analysis.align.pins import Pins
from probeboard.analysis.align.sides import Side, Sides
from probeboard.core.operators import Trait, argument_name, has_trait, value_name
from probeboard.trace import CallKind, Phase, Role, SlotForm, ValueKind
from probeboard.trace.arrays import ABSENT, Ints

_Pairs = Iterator[tuple[int, int]]
_PARTS = {Role.INPUT: "input", Role.PARAMETER: "parameters", Role.OUTPUT: "output"}


class Meanings:
    """The slots of one pair of calls. Each step takes what the one before it left."""

    def __init__(self, sides: Sides, call: int, partner: Ints) -> None:
        self._sides, self._partner = sides, partner
        self._call, self._other = call, sides.ours.partner[call]
        self._ours, self._theirs = _forms(sides.ours, call), _forms(sides.theirs, self._other)
        self._is_operator = sides.ours.kind[call] == CallKind.OPERATOR
        self._same_job = sides.ours.job[call] == sides.theirs.job[self._other]
        self._operators = sides.ours.calls.operator[call], sides.theirs.calls.operator[self._other]

    def pair(self, pins: Pins) -> None:
        ours = self._sides.ours
        if (rule := pins.arguments.get(self._operators[0])) and rule.golden == self._operators[1]:
            self._take(self._as_listed(rule.slots))
        if ours.calls.twin[self._call] != ABSENT:
            self._take(self._as_in_forward())
        else:
            if self._same_job and has_trait(ours.job[self._call], Trait.COMMUTES):
                self._take(self._by_value(Role.INPUT))
                self._take(self._remaining_tensors(Role.INPUT))
            self._take(self._by_name())
        for role in Role:
            self._take(self._by_value(role))
        if not self._is_operator and ours.phase[self._call] == Phase.FORWARD:
            self._take(self._remaining_tensors(Role.PARAMETER))

    def _take(self, pairs: _Pairs) -> None:
        for ours, theirs in list(pairs):
            if ours in self._ours and theirs in self._theirs:
                self._partner[ours] = theirs
                del self._ours[ours], self._theirs[theirs]

    def _as_listed(self, listed: dict[str, dict[str, str]]) -> _Pairs:
        """An API mapping speaks of the forward call. What it leaves out of a list is unpaired."""
        if self._sides.ours.phase[self._call] == Phase.BACKWARD:
            return
        theirs = {(form.role, form.key): slot for slot, form in self._theirs.items()}
        for slot, form in list(self._ours.items()):
            if (keys := listed.get(_PARTS[form.role])) is not None:
                key, dot, inner = form.key.partition(".")
                if (other := theirs.get((form.role, f"{keys.get(key)}{dot}{inner}"))) is None:
                    del self._ours[slot]
                else:
                    yield slot, other

    def _as_in_forward(self) -> _Pairs:
        """A gradient pairs as the value that it is the gradient of."""
        ours, theirs = self._sides.ours, self._sides.theirs
        forward = _forms(ours, int(ours.calls.twin[self._call]))
        keys = {
            (form.role is Role.OUTPUT, form.key): self._partner[slot]
            for slot, form in forward.items()
        }
        is_partial = ours.calls.partial[self._call] or theirs.calls.partial[self._other]
        waiting = {(form.role, form.key): slot for slot, form in self._theirs.items()}
        for slot, form in self._ours.items():
            if is_partial and form.role is Role.OUTPUT:
                continue  # autograd nodes order their results as they please
            source = keys.get((form.role is Role.INPUT, form.key))
            if source != ABSENT:
                key = form.key if source is None else theirs.slots.form_of(source).key
                other = waiting.get((form.role, key))
                if other is not None and self._fits(form, self._theirs[other]):
                    yield slot, other

    def _by_name(self) -> _Pairs:
        waiting = {
            (form.role, name): slot
            for slot, form in self._theirs.items()
            for name in self._names(form, self._operators[1])
        }
        for slot, form in self._ours.items():
            for name in self._names(form, self._operators[0]):
                other = waiting.get((form.role, name))
                if other is not None and self._means_the_same(name, form, self._theirs[other]):
                    yield slot, other

    def _names(self, form: SlotForm, operator: str) -> list[str]:
        keys = [form.key, form.alias] if form.alias else [form.key]
        if self._is_operator and form.role is Role.INPUT:
            return [argument_name(operator, key) for key in keys]
        return [value_name(key) for key in keys]

    def _means_the_same(self, name: str, ours: SlotForm, theirs: SlotForm) -> bool:
        if ours.kind is theirs.kind is ValueKind.TENSOR and (
            (ours.dtype == "bool") != (theirs.dtype == "bool")
        ):
            return False  # one mask selects, and the other is added
        if not name[:1].isdigit() or (name == "0" and ours.role is Role.OUTPUT):
            return True
        if not self._is_operator:
            same_axes = ours.role is Role.OUTPUT and len(ours.shape) == len(theirs.shape)
            return ours.kind is theirs.kind and (
                name == "0" or same_axes or self._fits(ours, theirs)
            )
        if ours.role is Role.OUTPUT and not self._is_one_api():
            return False  # what a kernel keeps for its backward is its own affair
        return self._same_job and ours.kind is theirs.kind

    def _is_one_api(self) -> bool:
        """Whether both are spelled alike, or as an operator and its method are."""
        left, right = (operator.rpartition(".")[2].strip("_") for operator in self._operators)
        return left == right

    @staticmethod
    def _fits(ours: SlotForm, theirs: SlotForm) -> bool:
        return ours.kind is theirs.kind and same_order(ours.shape, theirs.shape)

    def _by_value(self, role: Role) -> _Pairs:
        sides = self._sides
        theirs = [(slot, form) for slot, form in self._theirs.items() if form.role is role]
        for slot, form in self._ours.items():
            for other, its_form in theirs if form.role is role else ():
                if self._fits(form, its_form) and (
                    sides.likeness.agree(slot, other)
                    if form.kind is ValueKind.TENSOR
                    else self._is_same_constant(slot, other)
                ):
                    yield slot, other

    def _is_same_constant(self, slot: int, other: int) -> bool:
        """Small integers and flags are equal by chance too often, unless the keys are too."""
        ours, theirs = self._ours[slot], self._theirs[other]
        value = self._sides.ours.slots.value[slot]
        is_telling = ours.dtype in ("float", "str") or ours.key == theirs.key
        return is_telling and bool(value == self._sides.theirs.slots.value[other])

    def _remaining_tensors(self, role: Role) -> _Pairs:
        """If each side has one left that fits the other, they are the same, equal or not."""
        ours, theirs = (
            [s for s, form in forms.items() if form.role is role and form.kind is ValueKind.TENSOR]
            for forms in (self._ours, self._theirs)
        )
        if len(ours) == len(theirs) == 1 and self._fits(
            self._ours[ours[0]], self._theirs[theirs[0]]
        ):
            yield ours[0], theirs[0]


def _forms(side: Side, call: int) -> dict[int, SlotForm]:
    return {slot: side.slots.form_of(slot) for slot in side.trace.slots_of(call)}
