"""The state of a search for pairs, and its tools: sequence alignment and similarity."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from probeboard.core.errors import InputError
from probeboard.core.operators import Trait, has_trait, job_of
from probeboard.trace import MAX, MEAN, MIN, NORM, CallKind, Phase, Role, Trace, ValueKind, dtypes
from probeboard.trace.arrays import ABSENT, Array, Bools, Ints

Key: TypeAlias = Callable[[int], Hashable]

_MAX_EXACT_CELLS = 1 << 29  # an exact longest common subsequence takes a bit for each
_NEAR_IN_FLOAT32 = 1e-4  # two frameworks' kernels stay within this
_NEAR_IN_BFLOAT16 = 4 * dtypes.float_format("bfloat16").roundoff
_SAMPLE = 4096  # elements of a saved tensor


class Body(NamedTuple):
    """What a pair of modules ran: operators, and paired modules as anchors among them."""

    owner: int  # the module; ABSENT outside any paired module
    phase: Phase
    target: list[int]
    golden: list[int]
    # The target's calls that are other operators, or follow another call, than in the golden run.
    # ABSENT stands for the end of the body.
    edits: frozenset[int] = frozenset()


class Fusion(NamedTuple):
    """A module that does the work of several in the other run. All are paths."""

    in_target: bool  # the fused one is
    fused: str
    parts: tuple[str, ...]
    lead: str  # the part that pairs with it


def indices(mask: Bools) -> list[int]:
    return np.flatnonzero(mask).tolist()


class Side:
    """One trace, with columns as lists, which are quicker to read one item at a time."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.calls, self.slots = trace, trace.calls, trace.slots
        self.partner = [ABSENT] * len(trace.calls)
        self.is_original: Bools = (self.calls.twin == ABSENT) & (self.calls.repeats == ABSENT)
        self.is_operator: Bools = self.calls.kind == CallKind.OPERATOR

    def is_free(self, call: int) -> bool:
        return self.partner[call] == ABSENT

    @cached_property
    def kind(self) -> list[int]:
        kind: list[int] = self.calls.kind.tolist()
        return kind

    @cached_property
    def phase(self) -> list[int]:
        phase: list[int] = self.calls.phase.tolist()
        return phase

    @cached_property
    def role(self) -> list[int]:
        """By slot."""
        role: list[int] = self.slots.role.tolist()
        return role

    @cached_property
    def is_tensor(self) -> list[bool]:
        """By slot."""
        is_tensor: list[bool] = (self.slots.kind == ValueKind.TENSOR).tolist()
        return is_tensor

    @cached_property
    def job(self) -> list[str]:
        """By call: what an operator does, whatever it is called. Empty for other calls."""
        named = zip(self.calls.operator, self.is_operator.tolist(), strict=True)
        jobs = [job_of(name) if is_operator else "" for name, is_operator in named]
        for call, job in enumerate(jobs[1:]):
            if job == "bias_add" and jobs[call].startswith("conv"):
                jobs[call] += "_without_bias"  # half of what the other framework calls by its name
        return jobs

    @cached_property
    def main_input(self) -> list[int]:
        """By call: the slot of its first tensor input, or ABSENT."""
        return self._first_tensor(Role.INPUT)

    @cached_property
    def main_output(self) -> list[int]:
        return self._first_tensor(Role.OUTPUT)

    @cached_property
    def holders(self) -> set[int]:
        """The calls that hold a module's call."""
        return set(self.calls.parent[self.calls.kind == CallKind.MODULE].tolist())

    def size(self, slot: int) -> float:
        return ABSENT if slot == ABSENT else float(self.slots.size[slot])

    def rearranges(self, call: int) -> bool:
        return has_trait(self.job[call], Trait.REARRANGES)

    def changes_values(self, call: int) -> bool:
        """Whether it gives a tensor, and not with the elements that it took."""
        taken, given = self.main_input[call], self.main_output[call]
        statistics = self.slots.statistics
        return given != ABSENT and (
            taken == ABSENT or statistics[taken].tobytes() != statistics[given].tobytes()
        )

    def sum_by_call(self, column: Ints) -> Ints:
        """The sum over each call's slots. It wraps around, as a hash should."""
        sums: Ints = np.diff(np.append(0, np.cumsum(column))[self.trace.first_slot])
        return sums

    def _first_tensor(self, role: Role) -> list[int]:
        slots = self.slots
        last_first = np.flatnonzero((slots.role == role) & (slots.kind == ValueKind.TENSOR))[::-1]
        first = np.full(len(self.calls), ABSENT)
        first[slots.call[last_first]] = last_first
        found: list[int] = first.tolist()
        return found


class Matching:
    def __init__(self, target: Trace, golden: Trace) -> None:
        self.target, self.golden = Side(target), Side(golden)
        self.similarity = Similarity(target, golden)
        self.excluded: set[int] = set()  # the target's calls that a mapping leaves unpaired
        self.fusions: list[Fusion] = []

    def join(self, pairs: Iterable[tuple[int, int]]) -> None:
        """Pair those of these calls that are still free."""
        target, golden, excluded = self.target.partner, self.golden.partner, self.excluded
        for target_call, golden_call in pairs:
            if target[target_call] == ABSENT == golden[golden_call] and target_call not in excluded:
                target[target_call], golden[golden_call] = golden_call, target_call

    def pair_ids(self, side: Side) -> Ints:
        """By call: the same number on both sides if it is paired, and ABSENT if not."""
        partner = np.array(side.partner, np.int64)
        if side is self.golden:
            return partner
        return np.where(partner == ABSENT, ABSENT, np.arange(len(partner)))

    def input_distance(self, target_call: int, golden_call: int) -> float:
        target, golden = self.target.main_input[target_call], self.golden.main_input[golden_call]
        return self.similarity.distance(target, golden)

    def output_distance(self, target_call: int, golden_call: int) -> float:
        target, golden = self.target.main_output[target_call], self.golden.main_output[golden_call]
        return self.similarity.distance(target, golden)


def pair_in_order(
    target: Sequence[int], golden: Sequence[int], keys: Sequence[tuple[Key, Key]]
) -> Iterator[tuple[int, int]]:
    """Pair on the first pair of keys, then within each gap on the next, looser one."""
    if not (target and golden and keys):
        return
    (target_key, golden_key), *looser = keys
    at_target = at_golden = 0
    for start, golden_start, size in _runs([*map(target_key, target)], [*map(golden_key, golden)]):
        yield from pair_in_order(target[at_target:start], golden[at_golden:golden_start], looser)
        at_target, at_golden = start + size, golden_start + size
        yield from zip(target[start:at_target], golden[golden_start:at_golden], strict=True)
    yield from pair_in_order(target[at_target:], golden[at_golden:], looser)


def _runs(target: list[Hashable], golden: list[Hashable]) -> list[tuple[int, int, int]]:
    """The runs that both lists have, as (target start, golden start, length)."""
    if target == golden:
        return [(0, 0, len(target))]
    from rapidfuzz.distance import LCSseq, Levenshtein

    numbers: dict[Hashable, int] = {}
    left, right = (
        [numbers.setdefault(key, len(numbers)) for key in keys] for keys in (target, golden)
    )
    if len(left) * len(right) <= _MAX_EXACT_CELLS:
        edits = LCSseq.editops(left, right)
    else:  # nearly the same pairs, in linear memory
        edits = Levenshtein.editops(left, right, score_hint=abs(len(left) - len(right)) + 64)
    return [(run.a, run.b, run.size) for run in edits.as_matching_blocks() if run.size]


@cache
def same_order(target: tuple[int, ...], golden: tuple[int, ...]) -> bool:
    """Whether one shape is the other with some neighbouring axes merged."""
    left, right = ({1, *np.cumprod(shape).tolist()} for shape in (target, golden))
    return math.prod(target) == math.prod(golden) and (left <= right or right <= left)


class Similarity:
    """A quick estimate of relative errors, to choose between candidates. NaN is no evidence."""

    def __init__(self, target: Trace, golden: Trace) -> None:
        self._target, self._golden = target, golden
        self._distances: dict[tuple[int, int], float] = {}

    @cached_property
    def near(self) -> float:
        """Values within this distance may be counterparts."""
        forms = [*self._target.slots.forms, *self._golden.slots.forms]
        coarsest = max((dtypes.float_format(form.dtype).roundoff for form in forms), default=0.0)
        return min(max(4 * coarsest, _NEAR_IN_FLOAT32), _NEAR_IN_BFLOAT16)

    def is_near(self, target: int, golden: int) -> bool:
        return self.distance(target, golden) <= self.near

    def distance(self, target: int, golden: int) -> float:
        """Between two tensor slots, by the best evidence that both have."""
        if ABSENT in (target, golden):
            return math.nan
        if (target, golden) not in self._distances:
            self._distances[target, golden] = self._measure(target, golden)
        return self._distances[target, golden]

    def _measure(self, target: int, golden: int) -> float:
        left, right = self._target.slots, self._golden.slots
        if not same_order(left.form_of(target).shape, right.form_of(golden).shape):
            return math.inf
        estimate = self._by_statistics(target, golden)
        if math.isnan(estimate):
            checksum = left.checksum[target]
            return 0.0 if checksum and checksum == right.checksum[golden] else math.nan
        if left.masked[target] and right.masked[golden]:
            return estimate
        return max(estimate, self._by_elements(target, golden))

    def _by_statistics(self, target: int, golden: int) -> float:
        left, right = self._target.slots, self._golden.slots
        if not (left.known[target, MAX] and right.known[golden, MAX]):
            return math.nan
        t, g = left.statistics[target].tolist(), right.statistics[golden].tolist()
        if left.masked[target] and right.masked[golden]:  # each side masks with a number of its own
            return _ratio(t[MAX] - g[MAX], g[MAX])
        if left.nonfinite[target] or right.nonfinite[golden]:
            return math.nan if left.nonfinite[target] and right.nonfinite[golden] else math.inf
        extreme = max(abs(g[MAX]), abs(g[MIN]))
        errors = [_ratio(t[column] - g[column], extreme) for column in (MAX, MIN, MEAN)]
        errors.append(_ratio(t[NORM] - g[NORM], g[NORM]))
        return max(error for error in errors if not math.isnan(error))

    def _by_elements(self, target: int, golden: int) -> float:
        left, right = self._target.slots, self._golden.slots
        if (
            ABSENT not in (left.sketch[target], right.sketch[golden])
            and left.form_of(target).sketch_basis == right.form_of(golden).sketch_basis
        ):
            difference = left.sketches[left.sketch[target]] - right.sketches[right.sketch[golden]]
            return _ratio(math.hypot(*difference.tolist()), float(right.plain_norm[golden]))
        if not (left.location[target] and right.location[golden]):
            return 0.0
        try:
            t, g = _sample(self._target, target), _sample(self._golden, golden)
        except InputError:  # measuring reports it
            return 0.0
        if t.shape != g.shape:
            return 0.0
        return _ratio(float(np.linalg.norm(t - g)), float(np.linalg.norm(g)))


def _ratio(difference: float, scale: float) -> float:
    if math.isnan(difference):
        return math.nan
    return abs(difference / scale) if scale else float(difference != 0)


def _sample(trace: Trace, slot: int) -> Array:
    assert trace.tensors is not None
    array = trace.tensors.load(trace.slots.location[slot])
    sample: Array = array.flat[:: array.size // _SAMPLE | 1].real.astype(np.float64)
    return sample
