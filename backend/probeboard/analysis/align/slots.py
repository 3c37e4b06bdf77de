"""Pairs the values of paired calls: by key where both are written alike, else by meaning.

The files of a plain folder pair with the modules of a dump by name.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from probeboard.analysis.align.matching import Matching, Side, indices, same_order
from probeboard.analysis.align.overrides import Overrides
from probeboard.core.operators import Trait, argument_name, has_trait, value_name
from probeboard.trace import MAX, MIN, CallKind, Phase, Role, SlotForm, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints, take

_Pairs = Iterator[tuple[int, int]]
_PARTS = {Role.INPUT: "input", Role.PARAMETER: "parameters", Role.OUTPUT: "output"}
_SEPARATORS = re.compile(r"[\W_]+")
_ENDING = re.compile(r"(.*?)(?:\.forward)?(?:\.(in|out)(?:put)?s?(?:\.0)?)?")


def pair_slots(matching: Matching, overrides: Overrides) -> tuple[Ints, Bools]:
    """Each target slot's partner, and whether each target call is written otherwise."""
    calls = np.array(matching.target.partner, np.int64)
    partner = _pair_by_key(matching, calls)
    substituted = _written_otherwise(matching, calls)
    substituted[_swapped_operands(matching, partner)] = True
    if overrides.arguments:
        substituted |= (calls != ABSENT) & np.isin(
            matching.target.calls.operator, list(overrides.arguments)
        )
    twin = matching.target.calls.twin
    substituted |= take(substituted, twin, False) & (calls != ABSENT)
    partner[substituted[matching.target.slots.call]] = ABSENT
    for call in indices(substituted):  # forward comes first, and backward follows it
        _ArgumentPairing(matching, call, partner).pair(overrides)
    return partner, substituted


def _pair_by_key(matching: Matching, calls: Ints) -> Ints:
    numbers: dict[tuple[Role, str], int] = {}

    def number(form: SlotForm) -> int:
        return numbers.setdefault((form.role, form.key), len(numbers))

    def places(side: Side, nodes: Ints) -> Ints:
        slots = side.slots
        # The outputs of a partial record are comparable only with those of another.
        partial = side.calls.partial[slots.call] & (slots.role == Role.OUTPUT)
        place: Ints = nodes[slots.call] << 32 | slots.by_form(number, np.int64) << 1 | partial
        return place

    target = places(matching.target, calls)
    golden = places(matching.golden, np.arange(len(matching.golden.calls)))
    if np.array_equal(target, golden):
        return np.arange(len(target))
    _, target_slots, golden_slots = np.intersect1d(target, golden, return_indices=True)
    partner = np.full(len(target), ABSENT)
    partner[target_slots] = golden_slots
    return partner


def _written_otherwise(matching: Matching, calls: Ints) -> Bools:
    """Paired calls of another operator or class, or with other keys, or another kind of mask."""

    def outline(form: SlotForm) -> int:
        return hash((form.role, form.key, form.kind is ValueKind.TENSOR and form.dtype == "bool"))

    target, golden = (
        side.sum_by_call(side.slots.by_form(outline, np.int64))
        for side in (matching.target, matching.golden)
    )
    differ: Bools = target != take(golden, calls, 0)
    left, right = (
        np.array(side.calls.operator, object) for side in (matching.target, matching.golden)
    )
    differ |= left != take(right, calls, None)
    differ &= calls != ABSENT
    return differ


@np.errstate(invalid="ignore", over="ignore")
def _swapped_operands(matching: Matching, partner: Ints) -> list[int]:
    """The calls that are `b + a` where the golden run has `a + b`."""
    target, golden = matching.target.slots, matching.golden.slots
    is_second = target.by_form(lambda f: f.role is Role.INPUT and f.key == "1", bool)
    second = np.flatnonzero(is_second & (target.kind == ValueKind.TENSOR) & (partner != ABSENT))
    second = second[(second > 0) & (partner[second - 1] != ABSENT)]

    def gap(target_slots: Ints, golden_slots: Ints) -> Floats:
        apart = target.statistics[target_slots] - golden.statistics[partner[golden_slots]]
        gaps: Floats = np.nan_to_num(np.abs(apart[:, [MAX, MIN]]), nan=0, posinf=1e300).sum(axis=1)
        return gaps

    straight = gap(second - 1, second - 1) + gap(second, second)
    crossed = gap(second - 1, second) + gap(second, second - 1)
    swapped: list[int] = target.call[second[4 * crossed < straight]].tolist()
    return [
        call for call in swapped if has_trait(matching.target.calls.operator[call], Trait.COMMUTES)
    ]


class _ArgumentPairing:
    """The slots of one pair of calls. Each step takes what the one before it left."""

    def __init__(self, matching: Matching, call: int, partner: Ints) -> None:
        self._matching, self._partner = matching, partner
        self._call, self._other = call, matching.target.partner[call]
        self._target, self._golden = (
            _forms(matching.target, call),
            _forms(matching.golden, self._other),
        )
        self._is_operator = matching.target.kind[call] == CallKind.OPERATOR
        self._same_job = matching.target.job[call] == matching.golden.job[self._other]
        self._operators = (
            matching.target.calls.operator[call],
            matching.golden.calls.operator[self._other],
        )

    def pair(self, overrides: Overrides) -> None:
        target = self._matching.target
        if (rule := overrides.arguments.get(self._operators[0])) and rule.golden == self._operators[
            1
        ]:
            self._take(self._as_listed(rule.slots))
        if target.calls.twin[self._call] != ABSENT:
            self._take(self._as_in_forward())
        else:
            if self._same_job and has_trait(target.job[self._call], Trait.COMMUTES):
                self._take(self._by_value(Role.INPUT))
                self._take(self._remaining_tensors(Role.INPUT))
            self._take(self._by_name())
        for role in Role:
            self._take(self._by_value(role))
        if target.calls.partial[self._call] and self._matching.golden.calls.partial[self._other]:
            self._take(self._of_one_autograd_node())
        if not self._is_operator and target.phase[self._call] == Phase.FORWARD:
            self._take(self._remaining_tensors(Role.PARAMETER))

    def _take(self, pairs: _Pairs) -> None:
        for target, golden in list(pairs):
            if target in self._target and golden in self._golden:
                self._partner[target] = golden
                del self._target[target], self._golden[golden]

    def _as_listed(self, listed: dict[str, dict[str, str]]) -> _Pairs:
        """An API mapping speaks of the forward call. What it leaves out of a list is unpaired."""
        if self._matching.target.phase[self._call] == Phase.BACKWARD:
            return
        golden = {(form.role, form.key): slot for slot, form in self._golden.items()}
        for slot, form in list(self._target.items()):
            if (keys := listed.get(_PARTS[form.role])) is not None:
                key, dot, inner = form.key.partition(".")
                if (other := golden.get((form.role, f"{keys.get(key)}{dot}{inner}"))) is None:
                    del self._target[slot]
                else:
                    yield slot, other

    def _as_in_forward(self) -> _Pairs:
        """A gradient pairs as the value that it is the gradient of."""
        target, golden = self._matching.target, self._matching.golden
        forward = _forms(target, int(target.calls.twin[self._call]))
        keys = {
            (form.role is Role.OUTPUT, form.key): self._partner[slot]
            for slot, form in forward.items()
        }
        is_partial = target.calls.partial[self._call] or golden.calls.partial[self._other]
        waiting = {(form.role, form.key): slot for slot, form in self._golden.items()}
        for slot, form in self._target.items():
            if is_partial and form.role is Role.OUTPUT:
                continue  # autograd nodes order their results as they please
            source = keys.get((form.role is Role.INPUT, form.key))
            if source != ABSENT:
                key = form.key if source is None else golden.slots.form_of(source).key
                other = waiting.get((form.role, key))
                if other is not None and self._fits(form, self._golden[other]):
                    yield slot, other

    def _of_one_autograd_node(self) -> _Pairs:
        """An operator and its method share a node, so gradients that differ pair all the same."""
        waiting = {form.key: s for s, form in self._golden.items() if form.role is Role.OUTPUT}
        for slot, form in self._target.items() if self._is_one_api() else ():
            other = waiting.get(form.key) if form.role is Role.OUTPUT else None
            if other is not None and self._fits(form, self._golden[other]):
                yield slot, other

    def _by_name(self) -> _Pairs:
        waiting = {
            (form.role, name): slot
            for slot, form in self._golden.items()
            for name in self._names(form, self._operators[1])
        }
        for slot, form in self._target.items():
            for name in self._names(form, self._operators[0]):
                other = waiting.get((form.role, name))
                if other is not None and self._means_the_same(name, form, self._golden[other]):
                    yield slot, other

    def _names(self, form: SlotForm, operator: str) -> list[str]:
        keys = [form.key, form.alias] if form.alias else [form.key]
        if self._is_operator and form.role is Role.INPUT:
            return [argument_name(operator, key) for key in keys]
        return [value_name(key) for key in keys]

    def _means_the_same(self, name: str, target: SlotForm, golden: SlotForm) -> bool:
        if target.kind is golden.kind is ValueKind.TENSOR and (
            (target.dtype == "bool") != (golden.dtype == "bool")
        ):
            return False  # one mask selects, and the other is added
        if not name[:1].isdigit() or (name == "0" and target.role is Role.OUTPUT):
            return True
        if not self._is_operator:
            if ("int" in target.dtype) != ("int" in golden.dtype) and not self._fits(
                target, golden
            ):
                return False  # one takes the positions first, and the other the hidden states
            same_axes = target.role is Role.OUTPUT and len(target.shape) == len(golden.shape)
            return target.kind is golden.kind and (
                name == "0" or same_axes or self._fits(target, golden)
            )
        if target.role is Role.OUTPUT and not self._is_one_api():
            return False  # what a kernel keeps for its backward is its own affair
        return self._same_job and target.kind is golden.kind

    def _is_one_api(self) -> bool:
        """Whether both are spelled alike, or as an operator and its method are."""
        left, right = (operator.rpartition(".")[2].strip("_") for operator in self._operators)
        return left == right

    @staticmethod
    def _fits(target: SlotForm, golden: SlotForm) -> bool:
        return target.kind is golden.kind and same_order(target.shape, golden.shape)

    def _by_value(self, role: Role) -> _Pairs:
        matching = self._matching
        golden = [(slot, form) for slot, form in self._golden.items() if form.role is role]
        for slot, form in self._target.items():
            for other, its_form in golden if form.role is role else ():
                if self._fits(form, its_form) and (
                    matching.similarity.is_near(slot, other)
                    if form.kind is ValueKind.TENSOR
                    else self._is_same_constant(slot, other)
                ):
                    yield slot, other

    def _is_same_constant(self, slot: int, other: int) -> bool:
        """Small integers and flags are equal by chance too often, unless the keys are too."""
        target, golden = self._target[slot], self._golden[other]
        value = self._matching.target.slots.value[slot]
        is_telling = target.dtype in ("float", "str") or target.key == golden.key
        return is_telling and bool(value == self._matching.golden.slots.value[other])

    def _remaining_tensors(self, role: Role) -> _Pairs:
        """If each side has one left that fits the other, they are the same, equal or not."""
        target, golden = (
            [s for s, form in forms.items() if form.role is role and form.kind is ValueKind.TENSOR]
            for forms in (self._target, self._golden)
        )
        if len(target) == len(golden) == 1 and self._fits(
            self._target[target[0]], self._golden[golden[0]]
        ):
            yield target[0], golden[0]


def _forms(side: Side, call: int) -> dict[int, SlotForm]:
    return {slot: side.slots.form_of(slot) for slot in side.trace.slots_of(call)}


def unpair_unbiased_results(matching: Matching, partner: Ints, substituted: Bools) -> None:
    """Megatron's layers hand back their bias beside a result that lacks it, to be added later."""

    def returns_bias(side: Side, call: int) -> bool:
        outputs = (one for one in side.trace.slots_of(call) if side.role[one] == Role.OUTPUT)
        shapes = [side.slots.shape[one] for one in outputs if side.is_tensor[one]]
        return len(shapes) == 2 and len(shapes[0]) > 1 and shapes[1] == shapes[0][-1:]

    target, golden = matching.target, matching.golden
    is_forward = (target.calls.kind == CallKind.MODULE) & (target.calls.phase == Phase.FORWARD)
    for call in indices(substituted & is_forward):
        differ = returns_bias(target, call) != returns_bias(golden, target.partner[call])
        if differ and target.main_output[call] != ABSENT:
            partner[target.main_output[call]] = ABSENT


def is_plain_files(trace: Trace) -> bool:
    return bool(len(trace.calls) and (trace.calls.kind == CallKind.SAVED).all())


def pair_files(matching: Matching) -> dict[int, int]:
    """Golden slots by target slot. `layers.3.mlp.npy` holds the result of `model.layers.3.mlp`."""
    in_target = is_plain_files(matching.target.trace)
    if in_target == is_plain_files(matching.golden.trace):
        return {}
    folder, dump = (matching.target, matching.golden)[:: 1 if in_target else -1]
    modules, results, pinned = _modules_by_name(dump), _results_by_name(dump), {}
    for file in filter(folder.is_free, range(len(folder.calls))):
        name = _dotted(folder.calls.name[file])
        path, end = _ENDING.fullmatch(name).groups()  # type: ignore[union-attr]
        call = modules.get(name, modules.get(path, ABSENT))
        if call == ABSENT:
            slot = results.get(name, ABSENT)
        elif end == "in" and name not in modules:
            slot = dump.main_input[call]
        else:
            slot = dump.main_output[call]
        if slot != ABSENT and (own := folder.main_output[file]) != ABSENT:
            target, golden = (own, slot) if in_target else (slot, own)
            pinned[target] = golden
    return pinned


def _dotted(name: str) -> str:
    return _SEPARATORS.sub(".", name).strip(".")


def _modules_by_name(dump: Side) -> dict[str, int]:
    """Each module's first call, by its path and by every ending of it that no other has."""
    calls, first = dump.calls, {}
    is_forward = (calls.kind == CallKind.MODULE) & (calls.phase == Phase.FORWARD)
    for call in reversed(indices(is_forward & dump.is_original)):
        first[_dotted(calls.module[call] or "")] = call
    endings = defaultdict(list)
    for path, call in first.items():
        parts = path.split(".")
        for start in range(1, len(parts)):
            endings[".".join(parts[start:])].append(call)
    return {name: found[0] for name, found in endings.items() if len(found) == 1} | first


def _results_by_name(dump: Side) -> dict[str, int]:
    """The outermost module's results, as `logits`, or as `output` for the first."""
    is_root = (dump.calls.kind == CallKind.MODULE) & (dump.calls.parent == ABSENT)
    results = {}
    for call in indices(is_root & (dump.calls.phase == Phase.FORWARD))[:1]:
        results["output"] = dump.main_output[call]
        for slot in dump.trace.slots_of(call):
            key = dump.slots.form_of(slot).key.rpartition(".")[2]
            if dump.role[slot] == Role.OUTPUT and dump.is_tensor[slot] and not key.isdigit():
                results[_dotted(key)] = slot
    return results
