"""What is known of each value, as one record that can be picked, scaled and compared."""

from dataclasses import replace

import numpy as np

from probeboard.analysis.measure.statistics import estimate_error
from probeboard.core.sketch import SKETCH_SIZE
from probeboard.trace import MAX, MEAN, MIN, NORM, Count, SlotForm, Slots
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints, Objects, take

_FLOAT32_NOISE, _BFLOAT16_ROUNDOFF, _ROUNDINGS = 2e-5, 2.0**-8, 4.0
_RECORD = np.dtype(
    [
        ("statistics", np.float64, 4),
        ("known", bool, 4),
        ("counts", np.int64, len(Count)),
        ("plain_norm", np.float64),
        ("sketch", np.float32, SKETCH_SIZE),  # NaN where there is none
        ("checksum", object),
        ("value", object),
    ]
)
_COLUMNS = ("statistics", "known", "counts", "plain_norm", "checksum", "value")


def tolerance_of(slots: Slots) -> float:
    coarsest = min(float(slots.roundoff.max(initial=0)), _BFLOAT16_ROUNDOFF)
    return max(_ROUNDINGS * coarsest, _FLOAT32_NOISE)


def unknown(count: int) -> Array:
    return np.repeat(
        np.array([(np.nan, False, ABSENT, np.nan, np.nan, None, None)], _RECORD), count
    )


def values_of(slots: Slots, chosen: Ints) -> Array:
    values = np.empty(len(chosen), _RECORD)
    for name in _COLUMNS:
        values[name] = getattr(slots, name)[chosen]
    values["sketch"] = take(slots.sketches, slots.sketch[chosen], np.nan)
    return values


def filled(slots: Slots, values: Array, forms: Objects, locations: Objects) -> Slots:
    """These slots, holding other values."""
    numbers: dict[SlotForm, int] = {}
    form = np.array([numbers.setdefault(one, len(numbers)) for one in forms], np.int32)
    sketched = has_sketch(values)
    return replace(
        slots,
        **{name: values[name].copy() for name in _COLUMNS},
        forms=list(numbers),
        form=form,
        location=locations,
        digest=np.full(len(values), ABSENT),  # those of shards do not add up
        fingerprint=np.full(len(values), ABSENT),
        sketch=np.where(sketched, np.cumsum(sketched) - 1, ABSENT),
        sketches=values["sketch"][sketched],
    )


def has_sketch(values: Array) -> Bools:
    return np.array(np.isfinite(values["sketch"]).all(axis=1), bool)


def sketch_norms(values: Array) -> Floats:
    norms: Floats = np.linalg.norm(values["sketch"].astype(np.float64), axis=1)
    return norms


def scaled(values: Array, factors: Floats) -> Array:
    """The factors are positive."""
    values = values.copy()
    values["statistics"] *= factors[:, None]
    values["sketch"] *= factors[:, None]
    values["plain_norm"] *= factors
    values["checksum"][factors != 1] = None
    return values


@np.errstate(all="ignore")
def ratio(ours: Array, theirs: Array) -> Floats:
    """How many times ours theirs are, by the best evidence that both have."""
    by_statistics = np.abs(theirs["statistics"] / ours["statistics"])
    by_sketch = sketch_norms(theirs) / sketch_norms(ours)
    estimate = np.where(np.isfinite(by_sketch), by_sketch, by_statistics[:, MEAN])
    return np.where((ours["known"] & theirs["known"])[:, NORM], by_statistics[:, NORM], estimate)


@np.errstate(all="ignore")
def distance(ours: Array, theirs: Array, size: Floats) -> Floats:
    """A relative error; infinite where only one is finite, and NaN with no evidence."""
    known = ours["known"] & theirs["known"]
    left, right = ours["statistics"], theirs["statistics"]
    masked = (left[:, MIN] == -np.inf) & (right[:, MIN] == -np.inf)
    error = estimate_error(left, right, known, np.maximum(size, 1), masked)
    error[~known[:, MAX]] = np.nan
    apart = np.linalg.norm(ours["sketch"].astype(np.float64) - theirs["sketch"], axis=1)
    error = np.fmax(error, np.where(apart == 0, 0, apart / theirs["plain_norm"]))
    by_checksum = np.isnan(error) & ours["checksum"].astype(bool) & theirs["checksum"].astype(bool)
    error[by_checksum] = (ours["checksum"] != theirs["checksum"])[by_checksum]
    flawed = [
        one["known"][:, MAX] & ~(one["statistics"][:, MAX] < np.inf) for one in (ours, theirs)
    ]
    return np.where(flawed[0] != flawed[1], np.inf, error)
