"""Results that are one right answer among several: indices of ties, and random masks."""

from __future__ import annotations

import math

import numpy as np
import torch

from probeboard.collector.opcheck.case import Case, Judged, Results
from probeboard.collector.opcheck.host import values_of, widened
from probeboard.core.opcheck.bounds import mismatch
from probeboard.core.opcheck.records import Element, Flaw, Measure, Status

_GATING = "npu_moe_gating_top_k_softmax"
_DISTINCT = ("sort", "topk", _GATING)
_ALONG_AN_AXIS = (
    *("argmax", "argmin", "cummax", "cummin", "kthvalue", "max", "median", "min", "mode"),
    *("nanmedian", *_DISTINCT),
)
_POOLED_AXES = {
    "max_pool2d_with_indices": 2,
    "max_pool3d_with_indices": 3,
    "adaptive_max_pool2d": 2,
    "adaptive_max_pool3d": 3,
}
_STANDARD_ERRORS = 7.0  # a sound mask strays this far once in 10^11 calls


def in_any_order(case: Case) -> bool:
    return case.operator.stem == "topk" and not case.setting("sorted")


def holds_indices(case: Case, key: str) -> bool:
    stem, last = case.operator.stem, list(case.results)[-1]
    if stem == _GATING:
        return key == "1"
    if (
        key != last
        or case.setting("stable")
        or not (stem in _ALONG_AN_AXIS or stem in _POOLED_AXES)
    ):
        return False
    return stem.startswith("arg") or (len(case.results) == 2 and "self" in case.inputs)


def judge_indices(case: Case, actual: torch.Tensor, expected: torch.Tensor) -> Measure:
    """An index is right if it points at the same value as the reference's does."""
    source, axis = _ranked(case)
    if pooled := _POOLED_AXES.get(case.operator.stem):
        source, axis = source.flatten(-pooled), -1
    elif axis is None or not source.dim():
        source, axis = source.flatten(), 0
    shape = list(source.shape)
    shape[axis] = -1
    ours, theirs = actual.reshape(shape).long(), expected.reshape(shape).long()
    within = ours.clamp(0, source.shape[axis] - 1)
    chosen, right = source.gather(axis, within), source.gather(axis, theirs)
    if in_any_order(case):
        chosen, right = chosen.sort(axis).values, right.sort(axis).values
    differs = (within != ours) | ((chosen != right) & ~(chosen.isnan() & right.isnan()))
    if case.operator.stem in _DISTINCT:
        uses = torch.zeros(source.shape, dtype=within.dtype)
        differs |= uses.scatter_add(axis, within, torch.ones_like(within)).gather(axis, within) > 1
    return mismatch(values_of(actual), values_of(expected), differs.numpy())


def _ranked(case: Case) -> tuple[torch.Tensor, int | None]:
    """The values that the indices point at, and along which axis."""
    if case.operator.stem != _GATING:
        return widened(case.inputs["self"]), case.setting("dim")
    logits = case.inputs["x"]
    return widened(widened(logits).softmax(-1).to(logits.dtype)), -1


def rate_of_ones(case: Case) -> float | None:
    """For an operator that draws a mask at one rate."""
    stem, rate = case.operator.stem, case.setting("p")
    if not isinstance(rate, (int, float)) or stem not in ("bernoulli", "native_dropout"):
        return None
    if stem == "bernoulli":
        return rate
    return 1 - rate if case.setting("train") in (True, None) else 1.0


def judge_mask(mask: torch.Tensor, rate: float) -> Judged:
    values = values_of(mask)
    if (stray := (values != 0) & (values != 1)).any():
        return Judged(mask, None, mismatch(values, np.ones_like(values), stray))
    count = max(1, values.size)
    share = np.count_nonzero(values) / count if values.size else rate
    # The second term is for rare outcomes, whose tail is far from normal.
    limit = _STANDARD_ERRORS * (math.sqrt(rate * (1 - rate) / count) + 2 / count)
    ratio = abs(share - rate) / limit
    status, flaw = (Status.FAILED, Flaw.SHARE) if ratio > 1 else (Status.PASSED, None)
    return Judged(mask, None, Measure(status, flaw, ratio, worst=Element(0, share, rate)))


def given_the_mask(case: Case, rate: float) -> Results:
    """What dropout's output must be."""
    return {"0": widened(case.inputs["input"]) * case.results["1"] * (1 / rate if rate else 0)}
