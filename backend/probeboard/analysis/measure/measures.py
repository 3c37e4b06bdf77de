"""One error for each row of an alignment, whatever the evidence behind it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from importlib import import_module

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.measure.scaling import loss_scale
from probeboard.analysis.measure.sketches import (
    SKETCH_ROUNDOFF,
    comparable_sketches,
    estimate_from_sketches,
)
from probeboard.analysis.measure.statistics import estimate_error, same
from probeboard.analysis.measure.sums import NO_MASKS
from probeboard.analysis.measure.tensors import TensorMetrics, compare_arrays
from probeboard.analysis.measure.tokens import TokenErrors
from probeboard.core.errors import InputError
from probeboard.core.warnings import Clause, warning_of
from probeboard.trace import MAX, MIN, SlotForm, Trace, ValueKind, dtypes
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints, take
from probeboard.trace.shares import shared_map

FUSED_FROM_ELEMENTS = 1 << 22  # below this, NumPy is done before LLVM has started


class Evidence(IntEnum):
    """What a row's error rests on, weakest first."""

    NONE = 0  # unpaired, or the sides have nothing in common to compare
    CHECKSUM = 1  # the error is 0 or 1
    STATISTICS = 2  # the error is an underestimate
    SKETCH = 3  # the error is an estimate
    TENSOR = 4
    VALUE = 5  # the values themselves are in the dump, or the shapes differ


@dataclass(frozen=True)
class Measures:
    """By row."""

    evidence: Ints
    error: Floats  # relative; infinite where only one side is finite; NaN with no evidence
    differs: Bools  # in any way, however slight
    other_checksum: Bools
    other_shape: Bools
    cosine: Floats  # from tensors, or estimated from sketches; else NaN
    scale: Floats  # the loss scale that was divided out of the target's value; mostly 1
    is_scale_guessed: bool  # nothing confirms that it is one
    set_aside: Bools  # paired, but to be judged as if each side were alone
    metrics: dict[int, TensorMetrics] = field(default_factory=dict)
    unreadable: dict[int, str] = field(default_factory=dict)  # why, naming the file
    tokens: TokenErrors | None = None  # where both runs sketched each token

    def record(self, rows: Ints | Bools | int, evidence: Evidence, error: Floats | float) -> None:
        self.evidence[rows], self.error[rows] = evidence, error

    def without(self, rows: Bools) -> "Measures":
        """As if there were no evidence in these rows."""
        if not rows.any():
            return self
        return replace(
            self,
            evidence=np.where(rows, np.int8(Evidence.NONE), self.evidence),
            error=np.where(rows, np.nan, self.error),
            differs=self.differs & ~rows,
            other_checksum=self.other_checksum & ~rows,
            other_shape=self.other_shape & ~rows,
            cosine=np.where(rows, np.nan, self.cosine),
            set_aside=self.set_aside | rows,
            metrics={row: one for row, one in self.metrics.items() if not rows[row]},
        )


def measure(alignment: Alignment, stated_scale: float | None = None) -> Measures:
    rows, scale = len(alignment), loss_scale(alignment, stated_scale)
    ours, theirs = alignment.slot_columns("kind", -1)
    tensors = (ours == ValueKind.TENSOR) & (theirs == ValueKind.TENSOR)
    measures = Measures(
        evidence=np.zeros(rows, np.int8),
        error=np.full(rows, np.nan),
        differs=np.zeros(rows, bool),
        other_checksum=np.zeros(rows, bool),
        other_shape=tensors & _shapes_differ(alignment),
        cosine=np.full(rows, np.nan),
        scale=scale.by_row,
        is_scale_guessed=scale.is_guessed,
        set_aside=np.zeros(rows, bool),
    )
    comparable = tensors & ~measures.other_shape
    _measure_checksums(alignment, measures, comparable)
    numeric = np.isin(ours, (ValueKind.TENSOR, ValueKind.NUMBER)) & (ours == theirs)
    # The same values may be laid out in another shape, so their statistics still compare.
    other_size = measures.other_shape & np.not_equal(*alignment.slot_columns("size", 0.0))
    _measure_statistics(alignment, measures, numeric & ~other_size)
    _measure_sketches(alignment, measures, comparable)
    _measure_digests(alignment, measures, comparable)
    _measure_values(alignment, measures, (ours == theirs) & ~tensors, ours)
    measures.record(comparable & (alignment.slot_column("size") == 0), Evidence.VALUE, 0.0)
    measures.record(other_size, Evidence.VALUE, 1.0)
    measures.differs[other_size] = True
    _measure_tensors(alignment, measures, comparable)
    return measures


def _shapes_differ(alignment: Alignment) -> Bools:
    """Axes of length 1 aside: they change no value's place."""
    numbers: dict[tuple[int, ...], int] = {}

    def number(form: SlotForm) -> int:
        return numbers.setdefault(tuple(n for n in form.shape if n != 1), len(numbers))

    ours = take(alignment.target.slots.by_form(number, np.int32), alignment.target_slot, ABSENT)
    theirs = take(alignment.golden.slots.by_form(number, np.int32), alignment.golden_slot, ABSENT)
    differ: Bools = alignment.paired & (ours != theirs)
    return differ & ~alignment.regrouped if differ.any() else differ


def _of_rows(alignment: Alignment, name: str, rows: Ints) -> tuple[Array, Array]:
    """A column of `Slots` from each side, for some paired rows."""
    return (
        getattr(alignment.target.slots, name).take(alignment.target_slot[rows], axis=0),
        getattr(alignment.golden.slots, name).take(alignment.golden_slot[rows], axis=0),
    )


def _measure_checksums(alignment: Alignment, measures: Measures, candidates: Bools) -> None:
    if not (any(alignment.target.slots.checksum) and any(alignment.golden.slots.checksum)):
        return
    ours, theirs = alignment.slot_columns("checksum", None)
    rows = np.flatnonzero(candidates & ours.astype(bool) & theirs.astype(bool))
    our_dtypes, their_dtypes = alignment.slot_columns("dtype", None)
    one_scheme = [ours[row].partition(":")[0] == theirs[row].partition(":")[0] for row in rows]
    rows = rows[np.array(one_scheme, bool) & (our_dtypes[rows] == their_dtypes[rows])]
    differ = ours[rows] != theirs[rows]
    measures.record(rows, Evidence.CHECKSUM, differ.astype(np.float64))
    measures.differs[rows] = measures.other_checksum[rows] = differ


def _measure_statistics(alignment: Alignment, measures: Measures, candidates: Bools) -> None:
    proven_equal = (measures.evidence == Evidence.CHECKSUM) & ~measures.other_checksum
    rows = np.flatnonzero(candidates & ~proven_equal)
    known = np.logical_and(*_of_rows(alignment, "known", rows))
    rows, known = rows[known[:, MAX]], known.compress(known[:, MAX], axis=0)
    ours, theirs = _of_rows(alignment, "statistics", rows)
    ours /= measures.scale[rows, None]
    masked = np.logical_and(*_of_rows(alignment, "masked", rows))
    error = estimate_error(ours, theirs, known, _of_rows(alignment, "size", rows)[0], masked)
    printing = alignment.target.statistics_roundoff + alignment.golden.statistics_roundoff
    error = np.maximum(error - printing, 0)
    # One overflow may give NaN on one device and Inf on another, so any two non-finites match.
    our_flaws, their_flaws = (
        nonfinite & ~(masked & (statistics[:, MAX] < np.inf))
        for nonfinite, statistics in zip(
            _of_rows(alignment, "nonfinite", rows), (ours, theirs), strict=True
        )
    )
    measures.record(rows, Evidence.STATISTICS, np.where(our_flaws != their_flaws, np.inf, error))
    measures.differs[rows] |= np.logical_or.reduce(list((known & ~same(ours, theirs)).T))


def _measure_sketches(alignment: Alignment, measures: Measures, candidates: Bools) -> None:
    proven_equal = (measures.evidence == Evidence.CHECKSUM) & ~measures.other_checksum
    rows = np.flatnonzero(candidates & comparable_sketches(alignment) & ~proven_equal)
    if not len(rows):
        return
    error, measures.cosine[rows] = estimate_from_sketches(alignment, rows, measures.scale[rows])
    error[(error < SKETCH_ROUNDOFF) & (alignment.slot_column("roundoff")[rows] == 0)] = 0
    error[np.isinf(measures.error[rows])] = np.inf  # sketches leave NaN and Inf out
    usable = ~np.isnan(error)  # their sums can overflow
    measures.record(rows[usable], Evidence.SKETCH, error[usable])
    measures.differs[rows] |= error > 0


def _measure_digests(alignment: Alignment, measures: Measures, candidates: Bools) -> None:
    """A sketch cannot show that one id among thousands is off by one."""
    if not (len(alignment.target.slots.sketches) and len(alignment.golden.slots.sketches)):
        return
    ours, theirs = alignment.slot_columns("digest", ABSENT)
    rows = np.flatnonzero(candidates & (ours != ABSENT) & (theirs != ABSENT))
    differ = measures.differs[rows] = ours[rows] != theirs[rows]
    measures.error[rows] = np.fmax(measures.error[rows], SKETCH_ROUNDOFF) * differ


def _measure_values(alignment: Alignment, measures: Measures, alike: Bools, kind: Ints) -> None:
    measures.evidence[alike & (kind == ValueKind.NUMBER)] = Evidence.VALUE
    rows = np.flatnonzero(alike & alignment.paired & (kind != ValueKind.NUMBER))
    equal = np.equal(*_of_rows(alignment, "value", rows))
    checked = equal | (kind[rows] == ValueKind.SETTING)
    measures.record(rows[checked], Evidence.VALUE, 1.0 - equal[checked])
    measures.differs[rows[checked]] = ~equal[checked]


def _measure_tensors(alignment: Alignment, measures: Measures, candidates: Bools) -> None:
    if not (any(alignment.target.slots.location) and any(alignment.golden.slots.location)):
        return
    ours, theirs = alignment.slot_columns("location", None)
    size = alignment.slot_column("size")
    rows = np.flatnonzero(candidates & ours.astype(bool) & theirs.astype(bool) & (size > 0))
    fused = bool(size[rows].sum() >= FUSED_FROM_ELEMENTS)
    compare = partial(_compare_files, alignment, fused=fused)
    if fused:
        import_module("probeboard.analysis.measure.kernel")  # once, and not in each process
    outcomes = (shared_map if fused else map)(compare, rows.tolist())
    for row, outcome in zip(rows.tolist(), outcomes, strict=True):
        if isinstance(outcome, InputError):
            measures.unreadable[row] = warning_of(outcome)  # its statistics may yet show a fault
            continue
        measures.metrics[row] = outcome
        measures.record(row, Evidence.TENSOR, _error(outcome, float(measures.scale[row])))
        measures.differs[row], measures.cosine[row] = not outcome.equal, outcome.cosine


def _error(metrics: TensorMetrics, scale: float) -> float:
    if metrics.conflicts:
        return math.inf
    ratio = metrics.norm_ratio / scale
    if scale == 1 or not math.isfinite(ratio * metrics.cosine):
        return metrics.relative_l2
    return math.sqrt((ratio - 1) ** 2 + 2 * ratio * (1 - metrics.cosine))


def _compare_files(alignment: Alignment, row: int, fused: bool) -> TensorMetrics | InputError:
    target, golden = alignment.target, alignment.golden
    ours, theirs = int(alignment.target_slot[row]), int(alignment.golden_slot[row])
    masks = NO_MASKS
    if target.slots.masked[ours] and golden.slots.masked[theirs]:
        masks = (_mask_level(target, ours), _mask_level(golden, theirs))
    try:
        left, right = load_tensor(target, ours), load_tensor(golden, theirs)
        return compare_arrays(left.reshape(right.shape), right, masks, fused=fused)
    except InputError as error:
        return error


def _mask_level(trace: Trace, slot: int) -> float:
    lowest = float(trace.slots.statistics[slot, MIN])
    return max(0.9 * lowest, dtypes.mask_threshold(trace.slots.form_of(slot).dtype))


def load_tensor(trace: Trace, slot: int) -> Array:
    assert trace.tensors is not None
    location, shape = trace.slots.location[slot], trace.slots.form_of(slot).shape
    array = trace.tensors.load(location)
    if [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
        cause = Clause.HAS_OTHER_SHAPE(found=list(array.shape), stated=list(shape))
        raise InputError(location, cause)
    return array.squeeze()


def discard_damaged(alignment: Alignment, measures: Measures, rows: Iterable[int]) -> bool:
    """Check these rows' files in full, which is too slow to do for all. Say if any was damaged."""
    damaged = np.zeros(len(alignment), bool)
    for row in filter(measures.metrics.__contains__, rows):
        for trace, slots in (
            (alignment.target, alignment.target_slot),
            (alignment.golden, alignment.golden_slot),
        ):
            assert trace.tensors is not None
            try:
                trace.tensors.verify(trace.slots.location[slots[row]])
            except InputError as error:
                damaged[row], measures.unreadable[row] = True, warning_of(error)
    if not damaged.any():
        return False
    for row in np.flatnonzero(damaged).tolist():
        del measures.metrics[row]
    measures.record(damaged, Evidence.NONE, np.nan)
    measures.differs[damaged] = False
    _measure_statistics(alignment, measures, damaged)
    return True
