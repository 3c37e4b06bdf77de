"""Reduces tensors where they live, and each distinct one only once.

A tensor is copied at once, since the script may overwrite it. The rest is done on that snapshot,
in up to three stages, and what each brings to the host says whether the next is needed:

1. Exact sums of its bits, which tell whether these contents have been reduced before.
2. The statistics and the sketch, as if every value were ordinary.
3. The same again, with the passes that count NaN, Inf, masks and saturated values.

It keeps to what every Ascend card can do: float32, element-wise operators, `max`, `min`, `sum` and
`norm`. There is no matrix product, whose precision TF32, HF32 and autocast would lower.
"""

from __future__ import annotations

import hashlib
import zlib
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from probeboard.collector.notices import logger
from probeboard.collector.pytorch import streams, token_sketches
from probeboard.collector.pytorch.streams import Job, Steps
from probeboard.collector.summaries import HOST, host, pieces, sums
from probeboard.collector.summaries.sums import Reduced
from probeboard.core import sketch
from probeboard.core.sketch import WIDTH

_MOST_PADDING = 9 * WIDTH
_GUARDED_ELEMENTS = 1 << 22  # at a time, as the third stage makes several copies
_REMEMBERED = 1 << 14  # results, of 1.5 kB each: more than a 7B model's step has


class _Device:
    sketch_tokens = staticmethod(token_sketches.sketch_tokens)
    log_probs = staticmethod(token_sketches.log_probs)
    by_token = staticmethod(token_sketches.by_token)

    def reduce(self, array: torch.Tensor, dtype: str, start: int) -> list[Job]:
        snapshot = _Snapshot.of(array, dtype, start)
        return [_start(_recognise(snapshot), snapshot)]

    def fetch(self, array: torch.Tensor) -> Job:
        copy = array.new_empty(array.shape).copy_(array)
        return streams.start(array.device, _bring(copy), copy.nbytes)

    def zeros(self, like: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        return like.new_zeros(shape)

    def split_complex(self, array: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return array.abs(), torch.view_as_real(array)

    def to_host(self, array: torch.Tensor) -> NDArray[Any]:
        return streams.as_numpy(array.to("cpu", copy=True).contiguous())


DEVICE = _Device()


class _Snapshot(NamedTuple):
    """A run of elements, with zeros before and after it that fill the sketch's rows."""

    padded: torch.Tensor
    run: slice
    dtype: str
    start: int

    @classmethod
    def of(cls, array: torch.Tensor, dtype: str, start: int) -> _Snapshot:
        lead = start % WIDTH
        end = lead + array.numel()
        unit = WIDTH * max(2, 8 // array.element_size())  # whole 64-bit words, in float32 too
        padded = array.new_empty(end + -end % unit)
        padded[lead:end].view(array.shape).copy_(array)
        padded[end:].zero_()
        if lead:
            padded[:lead].zero_()
        return cls(padded, slice(lead, end), dtype, start)

    def widened(self, *, copy: bool = False) -> torch.Tensor:
        is_double = self.padded.dtype == torch.float64
        return self.padded.to(torch.float64 if is_double else torch.float32, copy=copy)


class _Card:
    """What is kept for one device."""

    def __init__(self, device: torch.device) -> None:
        self.known: OrderedDict[Hashable, Job] = OrderedDict()  # by contents, the oldest first
        table = sketch.sign_table().astype(np.int8)
        first = [table[span.signs] for span in sketch.spans(0, pieces.MAX_ELEMENTS + _MOST_PADDING)]
        with torch.inference_mode(False):  # the copies are waited for, so any stream may read them
            self._table = torch.from_numpy(table).to(device)
            self._first_signs = torch.from_numpy(np.concatenate(first)).to(device)
        self.sums_exactly = _sums_exactly(device)
        if not self.sums_exactly:
            _warn_once(f"{device} has no exact 64-bit sums, so equal tensors are not recognised.")

    def signs(self, start: int, count: int) -> torch.Tensor:
        if start + count <= len(self._first_signs):
            return self._first_signs[start : start + count]
        return torch.cat([self._table[span.signs] for span in sketch.spans(start, count)])


_card = cache(_Card)


def forget() -> None:
    """Drop all that is kept for any device, so that the next tensors are reduced anew."""
    _card.cache_clear()
    _warn_once.cache_clear()


def _bring(copy: torch.Tensor) -> Steps:
    (values,) = yield [copy.view(-1)]
    return values.reshape(copy.shape)


def _start(steps: Steps, snapshot: _Snapshot) -> Job:
    padded = snapshot.padded
    return streams.start(padded.device, _or_on_host(steps, snapshot), padded.nbytes)


def _or_on_host(steps: Steps, snapshot: _Snapshot) -> Steps:
    try:
        return (yield from steps)
    except RuntimeError as error:  # the device lacks an operator, or the memory
        cause = str(error).partition("\n")[0][:40]
    _warn_once(f"Some tensors are summarised on the host, which is slow ({cause}).")
    values = DEVICE.to_host(snapshot.padded[snapshot.run])
    blocks = np.array(HOST.reduce(values, snapshot.dtype, snapshot.start))
    with np.errstate(all="ignore"):
        folded = blocks[:, sums.COLUMNS].sum(axis=0), blocks[:, sums.ROWS].sum(axis=0)
        return Reduced(blocks[:, : sums.MOMENTS].copy(), sketch.project(*folded), None)


def _recognise(snapshot: _Snapshot) -> Steps:
    """By contents, as on the host: no version counter sees what a fused kernel writes."""
    card = _card(snapshot.padded.device)
    if not card.sums_exactly:
        return (yield from _reduce(snapshot, None))
    columns, rows = yield _word_sums(snapshot.padded)
    contents = hashlib.sha256(columns.tobytes() + rows.tobytes()).digest()
    key = snapshot.dtype, snapshot.start, snapshot.run.stop, contents
    job = card.known.pop(key, None)
    if job is None or isinstance(job.outcome, Exception):
        job = _start(_reduce(snapshot, columns), snapshot)
    card.known[key] = job
    if len(card.known) > _REMEMBERED:
        card.known.popitem(last=False)
    return job


def _word_sums(padded: torch.Tensor) -> list[torch.Tensor]:
    """A change escapes them only if it cancels both along the rows and along the columns."""
    words = _words(padded)
    return [words.sum(0), words.sum(1)]


def _words(padded: torch.Tensor) -> torch.Tensor:
    return padded.view(torch.int64).view(-1, WIDTH)


def _sums_exactly(device: torch.device) -> bool:
    """A card that saturated or rounded 64-bit sums would take different tensors for equal."""
    words = np.random.default_rng(0).integers(-(2**63), 2**63, (8, WIDTH))
    try:
        found = _word_sums(torch.from_numpy(words.view(np.int16).ravel()).to(device))
        return all(np.array_equal(found[axis].cpu().numpy(), words.sum(axis)) for axis in (0, 1))
    except RuntimeError:
        return False


def _reduce(snapshot: _Snapshot, word_sums: NDArray[np.int64] | None) -> Steps:
    """The fingerprint is of `word_sums`: those of the columns, where the device has exact ones."""
    moments, folded, word_sums = yield from _reduce_ordinary(snapshot, word_sums)
    if moments is None:
        moments, folded = yield from _reduce_guarded(snapshot)
    fingerprint = None if word_sums is None else zlib.crc32(word_sums.tobytes())
    with np.errstate(all="ignore"):
        return Reduced(moments, sketch.project(*folded), fingerprint)


def _reduce_ordinary(snapshot: _Snapshot, word_sums: NDArray[np.int64] | None) -> Steps:
    """The moments are None if some value is not ordinary. Sums of rows are added on the host."""
    wide = snapshot.widened()
    narrow = snapshot.padded if snapshot.padded.is_floating_point() else wide  # is less to read
    values, grid = narrow[snapshot.run], narrow.view(-1, WIDTH)
    wanted = [values.max().view(1), values.min().view(1), wide.view(-1, WIDTH).sum(1)]
    wanted += [torch.linalg.vector_norm(grid, order, 1, dtype=wide.dtype) for order in (2, 0)]
    if word_sums is not None and wide is not snapshot.padded:  # so that a cast keeps its identity
        wanted.append(_words(wide).sum(0))
    wanted += _fold(snapshot, wide)
    size = len(values)
    del wide, narrow, values, grid  # or they would be held until the answer comes
    high, low, totals, norms, nonzeros, *wide_sums, columns, rows = yield wanted
    word_sums = wide_sums[0] if wide_sums else word_sums
    highest, lowest = (float(host.widen(one, snapshot.dtype)[0]) for one in (high, low))
    if not (host.is_tame(highest, lowest, snapshot.dtype) and np.isfinite(totals).all()):
        return None, None, word_sums
    moments = np.zeros((1, sums.MOMENTS))
    squares = np.square(norms, dtype=np.float64).sum()
    moments[0, : sums.MASK_TOTAL] = highest, lowest, 1, totals.sum(dtype=np.float64), squares
    moments[0, sums.ZERO] = size - nonzeros.sum(dtype=np.float64)
    return moments, (columns, _wrapped(rows, snapshot.start)), word_sums


def _reduce_guarded(snapshot: _Snapshot) -> Steps:
    wide = snapshot.widened(copy=True)
    wanted = [_clean(part, snapshot.dtype) for part in wide[snapshot.run].split(_GUARDED_ELEMENTS)]
    wanted += _fold(snapshot, wide)
    del wide
    *moments, columns, rows = yield wanted
    return np.array(moments, np.float64), (columns, _wrapped(rows, snapshot.start))


def _clean(values: torch.Tensor, dtype: str) -> torch.Tensor:
    """Leave only the plain values, and give the moments of all."""
    moments, plain = sums.guarded_moments(values, dtype, torch, lambda mask: mask.float().sum())
    values.copy_(plain)
    return torch.stack(moments)


def _fold(snapshot: _Snapshot, wide: torch.Tensor) -> list[torch.Tensor]:
    """The sketch's column sums and row sums."""
    signs = _card(wide.device).signs(snapshot.start - snapshot.run.start, len(wide))
    grid = (wide * signs if wide is snapshot.padded else wide.mul_(signs)).view(-1, WIDTH)
    return [grid.sum(0), grid.sum(1)]


def _wrapped(rows: NDArray[Any], start: int) -> NDArray[Any]:
    return np.bincount((start // WIDTH + np.arange(len(rows))) % WIDTH, rows)


@cache
def _warn_once(text: str) -> None:
    logger.warning("Probeboard: %s", text)
