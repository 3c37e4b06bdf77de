"""A slot's values: the saved ones, or ones made to match its statistics."""

import math
import zlib

import numpy as np
import torch

from probeboard.replay.functions import NotReplayableError
from probeboard.trace import SlotForm, Trace, dtypes
from probeboard.trace.arrays import Array

_MAX_ELEMENTS = 1 << 31
_FITTING_ROUNDS = 4


def torch_dtype(form: SlotForm) -> torch.dtype:
    dtype = vars(torch).get(form.dtype)
    if not isinstance(dtype, torch.dtype) or form.layout in ("nested", "sparse_coo", "sparse_csr"):
        raise NotReplayableError(f"it takes a {form.layout or form.dtype} tensor")
    return dtype


def saved_values(trace: Trace, slot: int) -> Array | None:
    """In one of NumPy's own dtypes. Raises InputError for a missing or damaged file."""
    location, shape = trace.slots.location[slot], trace.slots.form_of(slot).shape
    if 0 in shape:
        return np.empty(shape, np.float32)
    if trace.tensors is None or not location:
        return None
    array = trace.tensors.load(location)
    is_native = array.dtype.type.__module__ == "numpy"
    return np.array(array, None if is_native else np.float32, order="C").reshape(shape)


def strides_of(form: SlotForm) -> tuple[int, ...] | None:
    """Unless they would need far more memory than the values do."""
    if (
        form.strides is None
        or len(form.strides) != len(form.shape)
        or min(form.strides, default=0) < 0
    ):
        return None
    extent = sum((n - 1) * stride for n, stride in zip(form.shape, form.strides, strict=True))
    return form.strides if extent < _MAX_ELEMENTS else None


def made_up_values(trace: Trace, slot: int) -> Array:
    """They depend only on the slot's name and statistics, so two devices get the same."""
    form = trace.slots.form_of(slot)
    if math.prod(form.shape) > _MAX_ELEMENTS:
        raise NotReplayableError(f"it takes a tensor of over {_MAX_ELEMENTS:,} elements")
    generator = np.random.default_rng(zlib.crc32(trace.slot_name(slot).encode()))
    highest, lowest, mean, norm = map(float, trace.slots.statistics[slot])
    if form.dtype not in dtypes.FLOAT_FORMATS:
        return _integers(generator, form.shape, lowest, highest)
    if trace.slots.masked[slot] and highest > lowest:
        is_masked = generator.random(form.shape) < 0.5
        is_masked[..., :1] = False  # a row with nothing left would give NaN
        values = generator.standard_normal(form.shape) * (highest / 4 if highest < math.inf else 1)
        return np.where(is_masked, lowest, np.minimum(values, highest))
    if lowest == highest:
        return np.full(form.shape, highest)
    normal = np.asarray(generator.standard_normal(form.shape))
    if not math.isfinite(highest - lowest):
        return normal
    return _fitted(normal, lowest, highest, mean, norm)


def _integers(
    generator: np.random.Generator, shape: tuple[int, ...], lowest: float, highest: float
) -> Array:
    if not (abs(lowest) < 2**62 and lowest <= highest < 2**62):
        lowest, highest = 0, 1
    values = np.asarray(generator.integers(int(lowest), int(highest), shape, endpoint=True))
    if lowest == -100 and highest >= 0:  # labels: that one is ignored, and no other is negative
        values = np.where(values < 0, np.where(values < -90, -100, -values % (highest + 1)), values)
    return values


def _fitted(values: Array, lowest: float, highest: float, mean: float, norm: float) -> Array:
    mean = mean if math.isfinite(mean) else (lowest + highest) / 2
    variance = norm * norm / values.size - mean * mean
    deviation = math.sqrt(variance) if 0 < variance < math.inf else (highest - lowest) / 6
    for _ in range(_FITTING_ROUNDS):  # clipping undoes a part of each
        standard = (values - values.mean()) / (values.std() or 1)
        values = np.asarray(np.clip(standard * deviation + mean, lowest, highest))
    values.flat[values.argmax()] = highest
    values.flat[values.argmin()] = lowest
    return values
