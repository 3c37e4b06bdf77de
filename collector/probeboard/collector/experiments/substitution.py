"""Swaps the values at module boundaries for the golden run's, in one step on one rank.

A value is recorded as it was computed, and only then swapped. The capture lists the slots that
were, so that the judge knows which errors went no further. To leave a value alone is always safe:
it is then judged as in any capture.
"""

from __future__ import annotations

import copy
import math
from collections import Counter, UserDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.errors import ExperimentError
from probeboard.collector.experiments.pairing import Pairing
from probeboard.collector.experiments.plan import (
    Experiment,
    Surgery,
    host_values,
    listed,
    modules_of,
    surgery_for,
)
from probeboard.collector.recording import values
from probeboard.collector.recording.calls import INPUT, OUTPUT, Call
from probeboard.core import dtypes
from probeboard.core.errors import InputError
from probeboard.core.reference import GoldenCall, GoldenTensor
from probeboard.core.warnings import Clause, Notice

if TYPE_CHECKING:
    from probeboard.collector.frameworks import Adapter
    from probeboard.collector.recording.recorder import Leaves, Recorder
    from probeboard.collector.recording.values import TensorReader
    from probeboard.collector.run import Run

_NEAR = 0.02  # values this close are the same value, however they are named
_PLAUSIBLE = 0.1  # any further apart, and they may be two different things
_UNRELATED = 0.5
_MASK = -9900.0  # models mask with -1e4 and below
_LEAST_LOSS_SCALE = 8.0


@dataclass(eq=False)
class Crossing:
    """One call of a module, from its arguments to its results. It runs with `args` and `kwargs`."""

    substitution: Substitution
    call: Call
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: Leaves
    golden: GoldenCall | None = None
    is_guess: bool = False
    is_replaced: bool = False
    originals: dict[int, Any] = field(default_factory=dict)  # by the id of each stand-in
    given: dict[int, Any] = field(default_factory=dict)  # the values of each, likewise
    versions: dict[int, int] = field(default_factory=dict)  # of the inputs, by id
    keys: dict[tuple[str, str], str] = field(default_factory=dict)  # golden keys by role and key

    def leave(self, result: Any, outputs: Leaves) -> Any:
        """After the result is recorded. Return what the caller is to get."""
        result = self.substitution.leave(self, result, outputs)
        self.abandon()
        return result

    def abandon(self) -> None:
        """Give the caller's lists and dictionaries their own tensors back."""
        for part in (self.args, self.kwargs) if self.originals else ():
            _swapped(part, "", lambda _, one: self.originals.get(id(one)), in_place=True)


class Substitution:
    """Call it within `observe`. It raises ExperimentError, which that lets through."""

    recorder: Recorder

    def __init__(
        self, experiment: Experiment, pairing: Pairing, surgery: Surgery, reader: TensorReader
    ) -> None:
        self._experiment, self._pairing = experiment, pairing
        self._surgery, self._reader = surgery, reader
        self._replaced = frozenset(experiment.replace)
        self._counts: Counter[str] = Counter()  # of each module's calls
        # By forward call: its counterpart, and the golden keys of its values.
        self._crossed: dict[Call, tuple[GoldenCall, dict[tuple[str, str], str]]] = {}
        self._passes: Counter[Call] = Counter()
        self._pass_of: dict[Call, int] = {}  # by backward call
        self._loss_scale: float | None = None
        self._done: set[str] = set()  # the modules and calls in which something was substituted
        self._failures: dict[str, dict[str, None]] = defaultdict(dict)  # modules, by cause

    @classmethod
    def of(
        cls,
        experiment: Experiment | None,
        adapter: Adapter,
        models: Sequence[Any],
        run: Run,
        step: int,
    ) -> Substitution | None:
        """None for a step and rank that run as they are."""
        if experiment is None or not experiment.covers(step, run.process.rank):
            return None
        pairing = experiment.pairing(modules_of(models, adapter), step, run.process.rank)
        return cls(experiment, pairing, surgery_for(adapter), adapter.reader())

    def enter(
        self, call: Call, inputs: Leaves, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Crossing:
        """After the arguments are recorded."""
        experiment, path = self._experiment, call.module or ""
        crossing = Crossing(self, call, args, kwargs, inputs, is_replaced=path in self._replaced)
        is_first = not self._counts
        crossing.golden = golden = self._counterpart(call, inputs)
        is_loaded = call.name in experiment.load
        if golden is None:
            if inputs and (crossing.is_replaced or is_loaded or self._isolates(call)):
                self._fail(call, Clause.NO_COUNTERPART())
            return crossing
        if is_first and not experiment.load:
            self._check_batch(inputs, golden)
        crossing.is_guess = self._pairing.target[path].is_guess
        self._crossed[call] = golden, crossing.keys
        if is_loaded or self._isolates(call):
            self._swap_inputs(crossing, golden, is_ordered=is_loaded)
        if crossing.is_replaced:
            paired = self._pair_keys(inputs, golden.forward.inputs)
            crossing.keys.update({(INPUT, key): other for key, other in paired.items()})
        crossing.versions = {id(one): self._reader.version(one) for _, one in crossing.inputs}
        return crossing

    def leave(self, crossing: Crossing, result: Any, outputs: Leaves) -> Any:
        call, golden, given = crossing.call, crossing.golden, crossing.given
        if golden is None:
            return result
        written = {  # a kernel of the user's own may write without raising the version
            id(tensor): tensor
            for _, tensor in crossing.inputs
            if crossing.versions[id(tensor)] != self._reader.version(tensor)
            or (id(tensor) in given and not self._surgery.equal(tensor, given[id(tensor)]))
        }
        swaps: dict[str, Any] = {}
        if crossing.is_replaced or self._isolates(call):
            made: dict[int, Any] = {}
            found = self._substitutes(crossing, OUTPUT, outputs, golden.forward.outputs)
            for key, tensor, substitute in found:
                if id(tensor) in written:  # the caller may go on with the argument that it passed
                    self._surgery.overwrite(tensor, substitute)
                else:
                    swaps[key] = self._stand_in(tensor, substitute, made)
        for stand_in in written.values():
            if (original := crossing.originals.get(id(stand_in))) is not None:
                self._surgery.write_back(original, stand_in)
                self.recorder.credit_like(original, stand_in)
                swaps.update({key: original for key, one in outputs if one is stand_in})
        if swaps:
            is_several = isinstance(result, tuple)
            result = _swapped(result, "" if is_several else "0", lambda key, one: swaps.get(key))
        return result

    def arriving(self, backward: Call, key: str, gradient: Any) -> Any:
        """The golden gradient of a call's result, to go on with. None leaves it as it is."""
        if not self._isolates(backward):
            return None
        return self._gradient(backward, INPUT, key, gradient)

    def leaving(self, backward: Call, key: str, gradient: Any, is_further: bool) -> Any:
        """Likewise for what a replaced module sends to an argument. Its first edge takes it all."""
        if backward.module not in self._replaced:
            return None
        golden = self._gradient(backward, OUTPUT, key, gradient)
        return golden * 0 if is_further and golden is not None else golden

    def finish(self) -> None:
        """Say what could not be done. Raises ExperimentError if that is all of it."""
        experiment, warn = self._experiment, self.recorder.notices.warn
        if experiment.isolate:
            for path, module in self._pairing.target.items():
                if module.partner and not self._counts[path]:
                    self._failures[Clause.NOT_SEEN_CALLED()][path] = None
        asked = dict.fromkeys([*experiment.replace, *experiment.load])
        failed = {path for paths in self._failures.values() for path in paths}
        for name in asked.keys() - self._done - failed:
            self._failures[Clause.NOT_SEEN_CALLED()][name] = None
        notice = Notice.NOT_ISOLATED if experiment.isolate else Notice.NOT_REPLACED
        told = [
            notice(count=len(paths), modules=listed(paths), cause=cause)
            for cause, paths in self._failures.items()
        ]
        if not (self._done.intersection(asked) if asked else self._done):
            label = experiment.reference.label
            raise ExperimentError(" ".join([f"No value of {label} was substituted.", *told]))
        for text in told:
            warn(text)

    def _isolates(self, call: Call) -> bool:
        """Only what is recorded, or a fault would vanish unseen."""
        return self._experiment.isolate and call.is_wanted

    def _fail(self, call: Call, cause: str) -> None:
        self._failures[cause][call.module or ""] = None

    def _counterpart(self, call: Call, inputs: Leaves) -> GoldenCall | None:
        """A module's nth call pairs with its partner's nth, and a recomputation by its input."""
        path = call.module or ""
        if path not in self._pairing.target:
            return None

        def distance(golden: GoldenCall) -> float:
            others = [*golden.forward.inputs.values()]
            return self._distance(inputs[0][1], others[0]) if inputs and others else math.inf

        partner = self._pairing.partner_of(path, lambda golden: distance(golden) < _PLAUSIBLE)
        calls, number = partner.calls if partner else [], self._counts[path]
        if call.recomputed:
            earlier = calls[:number][::-1]
            return min(earlier, key=distance) if len(earlier) > 1 else next(iter(earlier), None)
        self._counts[path] += 1
        return calls[number] if number < len(calls) else None

    def _check_batch(self, inputs: Leaves, golden: GoldenCall) -> None:
        """The golden values mean nothing if they were made from other data."""
        if not inputs or not all(one.load for one in golden.forward.inputs.values()):
            return
        (key, tensor), others = inputs[0], golden.forward.inputs
        if not others or not self._surgery.is_plain(tensor):
            return
        traits = self._reader.traits(tensor)
        limit = _UNRELATED if dtypes.float_format(traits.dtype).roundoff else 0.0
        if all(self._distance(tensor, other) > limit for other in others.values()):
            shape = list(others.get(key, next(iter(others.values()))).shape)
            raise ExperimentError(
                f"The reference {self._experiment.reference.label} was made from another batch: "
                f"its input of shape {shape} is not this one, of shape {list(traits.shape)}."
            )

    def _swap_inputs(self, crossing: Crossing, golden: GoldenCall, *, is_ordered: bool) -> None:
        made: dict[int, Any] = {}
        swaps = {}
        found = self._substitutes(
            crossing, INPUT, crossing.inputs, golden.forward.inputs, is_ordered
        )
        for key, tensor, substitute in found:
            swaps[key] = self._stand_in(tensor, substitute, made)
            crossing.originals[id(swaps[key])], crossing.given[id(swaps[key])] = tensor, substitute
        if swaps:  # in place, as the module may add to a list that it is handed
            crossing.args, crossing.kwargs = (
                _swapped(part, "", lambda key, _: swaps.get(key), in_place=True)
                for part in (crossing.args, crossing.kwargs)
            )
            crossing.inputs = [(key, swaps.get(key, one)) for key, one in crossing.inputs]

    def _stand_in(self, tensor: Any, substitute: Any, made: dict[int, Any]) -> Any:
        """A tensor that is passed twice gets one, since code may ask whether `query is key`."""
        earlier = made.get(id(tensor))
        if earlier is not None and self._surgery.equal(earlier, substitute):
            return earlier
        stand_in = made[id(tensor)] = self._surgery.stand_in(tensor, substitute)
        self.recorder.credit_like(stand_in, tensor)
        return stand_in

    def _substitutes(
        self,
        crossing: Crossing,
        role: str,
        leaves: Leaves,
        golden: Mapping[str, GoldenTensor],
        is_ordered: bool = False,
    ) -> list[tuple[str, Any, Any]]:
        """The key, the tensor and its golden values, for each that does not hold them already.

        What the user ordered is not second-guessed.
        """
        call, found = crossing.call, []
        is_ordered |= crossing.is_replaced and role == OUTPUT
        keys = self._pair_keys(leaves, golden)
        for place, (key, tensor) in enumerate(leaves):
            if self._reader.traits(tensor).dtype == "bool":
                continue  # one framework's mask selects what another's hides
            try:
                if key not in keys:
                    if place == 0:
                        raise _LeftAloneError(Clause.NO_COUNTERPART())
                    continue
                array, computed = self._both(tensor, golden[keys[key]])
                error = relative_error(computed, array)
                if not is_ordered and not error <= _PLAUSIBLE:
                    _check_meaning(computed, array, crossing.is_guess)
            except _LeftAloneError as reason:
                if reason.args:
                    self._fail(call, reason.args[0])
                continue
            crossing.keys[role, key] = keys[key]
            self._note(call, role, key, error)
            if is_ordered or not (crossing.is_replaced or self._experiment.load):
                self._done.update((call.name, call.module or ""))
            if error:
                if call.parent is None and role == OUTPUT:
                    array = self._keeping_the_best(tensor, array)
                substitute = self._surgery.like(tensor, array)
                if not self._surgery.equal(tensor, substitute):
                    found.append((key, tensor, substitute))
        return found

    def _both(self, tensor: Any, golden: GoldenTensor) -> tuple[NDArray[Any], NDArray[Any]]:
        """The golden values and the tensor's own, in one shape. Raises _LeftAloneError."""
        traits = self._reader.traits(tensor)
        if 0 in traits.shape:
            raise _LeftAloneError
        if not _fits(traits.shape, golden.shape):
            raise _LeftAloneError(Clause.OF_OTHER_SHAPE())
        if golden.load is None:
            raise _LeftAloneError(Clause.NOT_KEPT())
        own = dtypes.float_format(traits.dtype)
        computed = host_values(self._reader, tensor) if self._surgery.is_plain(tensor) else None
        if computed is None or bool(own.roundoff) != bool(
            dtypes.float_format(golden.dtype).roundoff
        ):
            raise _LeftAloneError(Clause.OF_OTHER_KIND())
        try:
            array = golden.load().reshape(traits.shape)
        except InputError as error:
            raise ExperimentError(f"The reference {error}.") from None
        if (
            array.dtype.kind == "f"
            and not -own.largest <= array.min() <= array.max() <= own.largest
        ):
            is_mask = np.isfinite(array) & (array <= dtypes.mask_threshold(golden.dtype))
            array = np.where(is_mask, np.maximum(array, -own.largest), array)
            if (np.abs(array[np.isfinite(array)]) > own.largest).any():
                raise _LeftAloneError(Clause.OUT_OF_RANGE(dtype=traits.dtype))
        return array, computed

    def _distance(self, tensor: Any, golden: GoldenTensor) -> float:
        try:
            array, computed = self._both(tensor, golden)
        except _LeftAloneError:
            return math.inf
        return relative_error(computed, array)

    def _pair_keys(self, leaves: Leaves, golden: Mapping[str, GoldenTensor]) -> dict[str, str]:
        """By key. Where the two runs pass a value otherwise: by value, or as each one's first."""
        keys = {key: key for key, _ in leaves if key in golden}
        if self._experiment.reference.is_aligned:
            return keys
        free = [key for key in golden if key not in keys]
        for place, (key, tensor) in enumerate(leaves):
            if key not in keys and free:
                near = (one for one in free if self._distance(tensor, golden[one]) < _NEAR)
                are_first = place == 0 and free[0] == next(iter(golden))
                if (other := next(near, free[0] if are_first else None)) is not None:
                    keys[key] = other
                    free.remove(other)
        return keys

    def _keeping_the_best(self, tensor: Any, array: NDArray[Any]) -> NDArray[Any]:
        """A cast can make the two best logits equal, and generation would then take the first."""
        roundoff = dtypes.float_format(self._reader.traits(tensor).dtype).roundoff
        if array.ndim < 2 or array.dtype.kind != "f" or roundoff <= np.finfo(array.dtype).eps:
            return array
        rounded = host_values(self._reader, held := self._surgery.like(tensor, array))
        assert rounded is not None, held
        before_best = np.arange(array.shape[-1]) < array.argmax(axis=-1)[..., None]
        is_tied = before_best & (rounded == rounded.max(axis=-1, keepdims=True))
        return np.where(is_tied, rounded - 2 * roundoff * np.abs(rounded), rounded)

    def _gradient(self, backward: Call, role: str, key: str, gradient: Any) -> Any:
        """Only of a value that was itself paired, as it then has the golden run's layout."""
        if backward.twin not in self._crossed:
            return None
        assert backward.twin is not None
        golden, keys = self._crossed[backward.twin]
        if backward not in self._pass_of:
            self._pass_of[backward] = self._passes[backward.twin]
            self._passes[backward.twin] += 1
        other = keys.get((OUTPUT if role == INPUT else INPUT, key))
        boundary = next(iter(golden.backward[self._pass_of[backward] :]), None)
        side = boundary and (boundary.inputs if role == INPUT else boundary.outputs)
        if other is None:
            return None
        if not side or other not in side:
            if not golden.backward and role == INPUT:
                self._fail(backward, Clause.NO_GOLDEN_GRADIENT())
            return None
        try:
            array, computed = self._both(gradient, side[other])
        except _LeftAloneError as reason:
            if reason.args:
                self._fail(backward, reason.args[0])
            return None
        if self._loss_scale is None:
            self._loss_scale = _loss_scale(computed, array)
        if self._loss_scale != 1:
            array = array * self._loss_scale
        if role == INPUT:
            self._note(backward, role, key, relative_error(computed, array))
        return self._surgery.like(gradient, array)

    def _note(self, call: Call, role: str, key: str, error: float) -> None:
        if (slot := call.slots.get((role, key))) is not None:
            self.recorder.rows.add("substituted", (slot, min(error, 1e9)))


class _LeftAloneError(Exception):
    """A value keeps what was computed. The argument, if any, says why."""


def _fits(ours: tuple[int, ...], theirs: tuple[int, ...]) -> bool:
    """Whether they are one shape, but for axes of length 1 or leading axes that are merged."""
    left, right = ([n for n in shape if n != 1] for shape in (ours, theirs))
    are_merged = len(left) != len(right) and left[-1:] == right[-1:]
    return left == right or (are_merged and math.prod(left) == math.prod(right))


@np.errstate(all="ignore")
def relative_error(computed: NDArray[Any], golden: NDArray[Any]) -> float:
    """Relative, and infinite where only one is finite."""
    wide = np.result_type(computed, golden, np.float32)
    difference = np.subtract(computed, golden, dtype=wide).reshape(-1)
    gap, norm = (float(np.linalg.norm(one)) for one in (difference, golden.astype(wide).ravel()))
    if not math.isfinite(gap + norm):  # masks, NaN or Inf, or squares that overflow
        skipped = (computed == golden) | np.isnan(computed) & np.isnan(golden)
        skipped |= (computed.real < _MASK) & (golden.real < _MASK)
        kept = [
            one[~skipped].astype(np.result_type(wide, np.float64)) for one in (computed, golden)
        ]
        gap, norm = float(np.linalg.norm(kept[0] - kept[1])), float(np.linalg.norm(kept[1]))
    error = gap / norm if norm else float(gap != 0)
    return math.inf if math.isnan(error) else error


def _check_meaning(computed: NDArray[Any], golden: NDArray[Any], is_guess: bool) -> None:
    """A far value is a large fault, or another convention that the golden one would wreck."""
    if is_guess:
        raise _LeftAloneError(Clause.MAY_BE_ANOTHER())
    if computed.dtype.kind == "f" and (computed.min() < _MASK) != (golden.min() < _MASK):
        raise _LeftAloneError(Clause.MAY_BE_ANOTHER())
    if relative_error(np.sort(computed, axis=None), np.sort(golden, axis=None)) < _NEAR:
        raise _LeftAloneError(Clause.IN_OTHER_ORDER())


@np.errstate(all="ignore")
def _loss_scale(computed: NDArray[Any], golden: NDArray[Any]) -> float:
    """From the first gradient. The optimizer will divide by it, so the golden ones must have it."""
    ratio = np.linalg.norm(computed.astype(complex)) / np.linalg.norm(golden.astype(complex))
    if not 0 < ratio < math.inf or 1 / _LEAST_LOSS_SCALE < ratio * 1.1 < _LEAST_LOSS_SCALE:
        return 1.0
    powers = (float(base ** round(math.log(ratio, base))) for base in (2, 10))
    scale = min(powers, key=lambda power: abs(math.log(ratio / power)))
    return scale if relative_error(computed / scale, golden) < _UNRELATED else 1.0


def _swapped(
    value: Any,
    key: str,
    swap: Callable[[str, Any], Any],
    *,
    in_place: bool = False,
    depth: int = 0,
) -> Any:
    """With what `swap(key, member)` gives in place of each member, unless that is None."""
    if (other := swap(key, value)) is not None:
        return other
    members = values.members(value) if depth <= values.MAX_DEPTH + 1 else None
    old = list(members or ())
    new = [
        _swapped(
            one, f"{key}.{name}" if key else str(name), swap, in_place=in_place, depth=depth + 1
        )
        for name, one in old
    ]
    changed = [place for place, (_, one) in enumerate(old) if new[place] is not one]
    if not changed:
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(new)
    value = value if in_place else copy.copy(value)
    names: list[Any] = (
        list(value) if isinstance(value, (dict, UserDict)) else [name for name, _ in old]
    )
    for place in changed:
        if isinstance(value, (list, dict, UserDict)):
            value[names[place]] = new[place]
        else:
            object.__setattr__(value, names[place], new[place])  # a dataclass may be frozen
    return value
