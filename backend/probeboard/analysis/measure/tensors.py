"""Element-wise metrics of a pair of tensors."""

import math
from functools import reduce
from typing import NamedTuple

from probeboard.analysis.measure.blocks import paired_blocks
from probeboard.analysis.measure.sums import NO_MASKS, Sums, sum_block
from probeboard.trace.arrays import Array

_NUMPY_BLOCK = 1 << 14  # its float64 temporaries stay in the cache
_FUSED_BLOCK = 1 << 20
_ZERO_NORM = 2.220446049250313e-16


class TensorMetrics(NamedTuple):
    """The first six are msprobe's. They are NaN if the non-finite elements do not line up."""

    cosine: float
    distance: float
    max_absolute: float
    max_relative: float
    within_thousandth: float  # the share of elements
    within_five_thousandths: float
    relative_l2: float  # over finite, unmasked elements; 1 if the golden ones are all zero
    norm_ratio: float  # the target's over the golden one
    target_nan: int
    target_inf: int
    golden_nan: int
    golden_inf: int
    conflicts: int  # elements that are finite on one side only, masks aside
    equal: bool


def compare_arrays(
    target: Array, golden: Array, masks: tuple[float, float] = NO_MASKS, *, fused: bool = False
) -> TensorMetrics:
    """Compare two non-empty arrays of one shape. Values at or below `masks` are masks."""
    epsilon = 2.0**-52 if {target.dtype.char, golden.dtype.char} & {"d", "D"} else 2.0**-23
    if fused and masks == NO_MASKS:
        from probeboard.analysis.measure import kernel

        if kernel.supports(target) and kernel.supports(golden):
            blocks = (
                kernel.fused_sums(*pair, epsilon) or _numpy_sums(*pair, epsilon, masks)
                for pair in paired_blocks(target, golden, _FUSED_BLOCK)
            )
            return _metrics(reduce(Sums.add, blocks), target.size)
    if "c" in (target.dtype.kind, golden.dtype.kind):
        sums = _numpy_sums(target.real, golden.real, epsilon, masks)
        sums.add(_numpy_sums(target.imag, golden.imag, epsilon, masks))
        return _metrics(sums, 2 * target.size)
    return _metrics(_numpy_sums(target, golden, epsilon, masks), target.size)


def _numpy_sums(target: Array, golden: Array, epsilon: float, masks: tuple[float, float]) -> Sums:
    sums = Sums()
    are_integers = target.dtype.kind in "iu" and golden.dtype.kind in "iu"
    for ours, theirs in paired_blocks(target, golden, _NUMPY_BLOCK):
        block = sum_block(ours, theirs, epsilon, masks)
        if are_integers and not block.max_absolute and (ours != theirs).any():
            # They differ beyond the 53 bits of a float64.
            block.max_absolute = block.difference_squares = block.unmasked_difference_squares = 1.0
        sums.add(block)
    return sums


def _metrics(sums: Sums, size: int) -> TensorMetrics:
    target_norm, golden_norm = math.sqrt(sums.target_squares), math.sqrt(sums.golden_squares)
    if min(target_norm, golden_norm) > _ZERO_NORM:
        cosine = min(max(sums.product / target_norm / golden_norm, -1.0), 1.0)
    else:
        cosine = 1.0 if max(target_norm, golden_norm) <= _ZERO_NORM else math.nan
    if sums.unmasked_golden_squares:
        relative_l2 = math.sqrt(sums.unmasked_difference_squares / sums.unmasked_golden_squares)
    else:
        relative_l2 = float(sums.unmasked_difference_squares > 0)
    if math.isnan(relative_l2):  # float64 data so large that its squares overflow
        relative_l2 = sums.max_relative
    defined = math.nan if sums.misplaced else 1.0
    return TensorMetrics(
        cosine=cosine * defined,
        distance=math.sqrt(sums.difference_squares) * defined,
        max_absolute=sums.max_absolute * defined,
        max_relative=sums.max_relative * defined,
        within_thousandth=sums.within_thousandth / size * defined,
        within_five_thousandths=sums.within_five_thousandths / size * defined,
        relative_l2=relative_l2,
        norm_ratio=target_norm / golden_norm if golden_norm else math.nan,
        target_nan=sums.target_nan,
        target_inf=sums.target_inf,
        golden_nan=sums.golden_nan,
        golden_inf=sums.golden_inf,
        conflicts=sums.conflicts,
        equal=not (sums.max_absolute or sums.misplaced or sums.conflicts),
    )
