"""Finds the batches that a model is given, and the tokens in each value at a module's boundary.

The collector runs this on live tensors, and the server on the tensors that msprobe saved. It
records only what it sees. Which token follows which is worked out when two runs are compared.
"""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from probeboard.core import dtypes, token_sketch
from probeboard.core.capture import NONE
from probeboard.core.token_sketch import TOKEN_SKETCH_SIZE, Axes

TOKEN_LISTS = ("batches", "batch_fields", "token_arrays", "token_slots")
INPUT_NAMES = {
    "ids": ("input_ids", "decoder_input_ids", "token_ids", "tokens", "ids", "idx"),
    "embeddings": ("inputs_embeds", "input_embeds"),
    "positions": ("position_ids", "positions", "input_pos", "pos"),
    "mask": ("attention_mask", "attn_mask", "input_mask", "mask", "padding_mask", "pad_mask",
             "key_padding_mask", "src_key_padding_mask"),
    "labels": ("labels", "targets"),
}  # fmt: skip
_IDS_OF_INNER_MODULES = INPUT_NAMES["ids"][:2]  # a router's `idx` are not tokens

_AFTER_ENCODING = re.compile("coder|past|cache")

# The budget. Past a step's first tokens, sketches shrink to this share of their tensor's bytes.
_FULLY_SKETCHED, _SHARE = 256, 128
_DECODING_BATCH = 16  # for so few tokens, a call's other records cost more than its sketches

CANDIDATES = 8  # of the likeliest next tokens, for a token that may be decoded from
_MOST_ENDS = 1024
_LEAST_LOG_PROB = -1e30  # JSON has no infinity
_PADDED_VOCABULARY = 0.95


class Layout(IntEnum):
    """Which tokens of a batch the rows of an array stand for."""

    BATCH_FIRST = 0
    TIME_FIRST = 1
    FLAT = 2  # the two axes are merged, in an order that the shape does not tell
    SHARED = 3  # one row of tokens serves every row of the batch
    LAST = 4  # the last few tokens of each row
    SEQUENCES = 5  # one for each sequence, as a pooled result has


class Tensor:
    """A value at a module's boundary. A subclass says where its elements are."""

    def __init__(
        self, name: str, shape: tuple[int, ...], dtype: str, slot: int, content: Hashable
    ) -> None:
        """Tensors with equal `content` hold equal values. `slot` is NONE if it is filtered out."""
        self.name, self.shape, self.dtype, self.slot = name, shape, dtype, slot
        self.content = content
        self.is_float = dtype in dtypes.FLOAT_FORMATS
        self.is_integer = "int" in dtype

    def read(self) -> NDArray[Any]:
        raise NotImplementedError

    def sketch(self, axes: Axes, size: int) -> Any:
        """An array, or the promise of one from a device."""
        return token_sketch.sketch_tokens(self.read(), self.dtype, axes, size)

    def log_probs(self, axes: Axes, ids: NDArray[np.int64]) -> Any:
        """Likewise."""
        return token_sketch.log_probs(self.read(), self.dtype, axes, ids)

    def tokens(self, axes: Axes, chosen: NDArray[np.int64]) -> NDArray[Any]:
        picked: NDArray[Any] = token_sketch.by_token(self.read(), axes)[chosen]
        return picked


class Log(Protocol):
    """Where the tracker writes. docs/capture-format.md gives the rows."""

    def add(self, table: str, row: object) -> int:
        """Returns the row's index."""

    def add_token_values(self, array: Any) -> None: ...


class _Place(NamedTuple):
    layout: Layout
    axes: Axes


@dataclass
class Batch:
    number: int
    rows: int
    length: int
    module: str | None  # the outermost one that was given it
    source: Batch | None = None  # the encoder's batch, for a decoder's
    are_samples: bool = False  # such as images: a row is one token, whatever its shape
    ids: NDArray[np.int64] | None = None
    ids_content: Hashable = None
    positions: NDArray[np.int64] | None = None
    vocabulary: int = 0
    found: set[str] = field(default_factory=set)

    def place_of(self, shape: tuple[int, ...]) -> _Place | None:
        """For a tensor that holds all of its tokens."""
        if self.are_samples:
            return _Place(Layout.BATCH_FIRST, (0,)) if shape[0] == self.rows else None
        axis = _token_axis(shape, self.length)
        if axis and shape[0] == self.rows:
            return _Place(Layout.BATCH_FIRST, (0, axis))
        if shape[:2] == (self.length, self.rows) and len(shape) > 2:
            return _Place(Layout.TIME_FIRST, (0, 1))
        if shape[0] == self.rows * self.length and len(shape) <= 3:
            return _Place(Layout.FLAT, (0,))
        return _Place(Layout.SHARED, (0, axis)) if axis and shape[0] == 1 else None

    def place_of_ends(self, shape: tuple[int, ...], is_result: bool) -> _Place | None:
        """For one that holds only the last tokens, as the logits of a prefill do."""
        if len(shape) == 3 and shape[0] == self.rows and shape[1] < self.length:
            is_last = shape[1] == 1 or self.is_vocabulary(shape[2])
            return _Place(Layout.LAST, (0, 1)) if is_last else None
        is_packed = self.rows == 1 and shape[0] < self.length and is_result
        is_pooled = len(shape) == 2 and (shape[0] == self.rows or is_packed)
        return _Place(Layout.SEQUENCES, (0,)) if is_pooled else None

    def is_vocabulary(self, width: int) -> bool:
        return _PADDED_VOCABULARY * self.vocabulary <= width <= self.vocabulary


def _token_axis(shape: tuple[int, ...], length: int) -> int:
    """After the batch's. 0 if there is none, or if it cannot be told from the heads or the keys."""
    axes = [axis for axis in range(1, len(shape)) if shape[axis] == length]
    if len(shape) == 3 and shape[1] == 1 < length:
        return 0
    return axes[0] if axes and (len(axes) == 1 or len(shape) == 3 or length == 1) else 0


class TokenTracker:
    """Is shown the module calls of one step, in order.

    `names` gives the user's own names for any of the keys of `INPUT_NAMES`.
    """

    def __init__(self, log: Log, names: Mapping[str, str]) -> None:
        self._names = {**INPUT_NAMES, **{part: (name,) for part, name in names.items()}}
        self._log = log
        self._token_count = 0
        self.batch: Batch | None = None  # the latest
        self._batch_of_call: dict[int, Batch] = {}
        self._sketched: dict[Hashable, int] = {}
        self._takes_ids = False
        self._undecided: tuple[Batch, NDArray[np.float32]] | None = None
        self.unfound = dict(names)

    def note(self, batch: Batch, **fields: object) -> None:
        self._log.add("batch_fields", [batch.number, fields])
        batch.found.update(fields)

    def inputs(
        self, call: int, module: str | None, is_outermost: bool, tensors: list[Tensor]
    ) -> None:
        if is_outermost:
            self._begin_outermost(call, module, tensors)
        elif ids := next((one for one in tensors if self._are_inner_ids(one)), None):
            self._begin_inner(call, ids)
        if (batch := self.batch) is None:
            return
        self._batch_of_call[call] = batch
        self._takes_ids = any(tensor.is_integer for tensor in tensors)
        for part in ("positions", "mask", "labels"):
            if part not in batch.found and not batch.are_samples:
                self._note_input(batch, part, tensors)
        self._sketch(batch, tensors)

    def weights(self, shapes: Sequence[tuple[int, ...]]) -> None:
        """Of the module that was last given its inputs. The first table of ids tells the logits."""
        if self.batch and self._takes_ids and not self.batch.vocabulary:
            self.batch.vocabulary = next((shape[0] for shape in shapes if len(shape) == 2), 0)

    def outputs(
        self, call: int, is_outermost: bool, tensors: list[Tensor], may_decode: bool
    ) -> None:
        if (batch := self.batch) is None:
            return
        self._batch_of_call[call] = batch
        self._sketch(batch, tensors, is_outermost)
        if is_outermost and (
            logits := next((one for one in tensors if _are_logits(batch, one)), None)
        ):
            self._note_logits(batch, logits, may_decode)

    def gradients(self, forward_call: int, tensors: list[Tensor]) -> None:
        if batch := self._batch_of_call.get(forward_call):
            self._sketch(batch, tensors)

    def _named(self, part: str, tensors: list[Tensor], prefix: str = "") -> Tensor | None:
        for name in self._names[part]:
            for tensor in tensors:
                if prefix + name in (tensor.name, tensor.name.rpartition(".")[2]):
                    self.unfound.pop(part, None)
                    return tensor
        return None

    def _are_inner_ids(self, tensor: Tensor) -> bool:
        names = self._names["ids"]
        return tensor.name in (names if len(names) == 1 else _IDS_OF_INNER_MODULES) and _are_ids(
            tensor
        )

    def _begin_outermost(self, call: int, module: str | None, tensors: list[Tensor]) -> None:
        latest, first = self.batch, next(filter(_is_data, tensors), None)
        ids = self._named("ids", [*filter(_are_ids, tensors)])
        embeddings = self._named("embeddings", [one for one in tensors if one.is_float])
        if first and not (ids or embeddings):
            is_sequence = len(first.shape) == 3 and any(
                self._named(part, tensors) for part in ("mask", "positions")
            )
            ids, embeddings = first if _are_ids(first) else None, first if is_sequence else None
        # An encoder's input comes first, if the call has one. The decoder will name its own ids.
        if ids and first and "decoder" in ids.name and not _AFTER_ENCODING.search(first.name):
            ids = None
        if ids:
            source = (latest.source or latest) if latest and "decoder" in ids.name else None
            self._begin_with_ids(call, module, ids, source)
        elif embeddings and len(embeddings.shape) in (2, 3):
            rows, length = (1, *embeddings.shape[:-1])[-2:]
            self._note_contents(self._begin(call, module, rows, length), embeddings)
        # A model that is handed what another made, as a head or a loss is, works on its batch.
        elif first and len(first.shape) > 1 and (latest is None or latest.module == module):
            batch = self._begin(call, module, first.shape[0], 1)
            batch.are_samples = True
            self._note_contents(batch, first)

    def _begin_inner(self, call: int, ids: Tensor) -> None:
        """Other ids than the model was given are a decoder's, or a wrapper has made them."""
        latest = self.batch
        if latest is None:
            self._begin_with_ids(call, None, ids, None)
        elif ids.content is None or ids.content != latest.ids_content:
            if latest.ids is not None and np.array_equal(latest.ids.ravel(), ids.read().ravel()):
                latest.ids_content = ids.content
            else:
                self._begin_with_ids(NONE, latest.module, ids, latest)

    def _begin(
        self, call: int, module: str | None, rows: int, length: int, source: Batch | None = None
    ) -> Batch:
        """`call` is NONE for a batch that is made within the pass over another."""
        number = self._log.add("batches", [call, rows, length, source.number if source else NONE])
        self.batch = Batch(number, rows, length, module, source)
        self._token_count += rows * length
        self._sketched.clear()
        return self.batch

    def _begin_with_ids(
        self, call: int, module: str | None, ids: Tensor, source: Batch | None
    ) -> None:
        values = np.atleast_2d(ids.read()).astype(np.int64)
        batch = self._begin(call, module, len(values), values.shape[1], source)
        batch.ids, batch.ids_content = values, ids.content
        self.note(batch, ids=values.tolist())
        if self._undecided:
            earlier, log_probs = self._undecided
            # Any of these may follow any end of the earlier batch, as beams and engines reorder.
            following = values[:, 0] if len(values) > 1 else values[0, :_MOST_ENDS]
            following = np.unique(following.clip(0, log_probs.shape[1] - 1))
            chosen = _as_json(log_probs[:, following])
            self.note(earlier, following=following.tolist(), following_log_probs=chosen)
            self._undecided = None

    def _note_contents(self, batch: Batch, tensor: Tensor) -> None:
        """Floats have no ids. Their sketches tell which is which."""
        if (place := batch.place_of(tensor.shape)) and _width(
            tensor, place
        ) <= token_sketch.MAX_WIDTH:
            self.note(batch, contents=self._add_sketch(batch, tensor, place, TOKEN_SKETCH_SIZE))

    def _note_input(self, batch: Batch, part: str, tensors: list[Tensor]) -> None:
        # Beside a decoder's ids, the plain names are the encoder's.
        is_beside = batch.source is not None and any("decoder" in one.name for one in tensors)
        tensor = self._named(part, tensors, "decoder_" * is_beside)
        if tensor is None or len(tensor.shape) > 2 or tensor.shape[0] == 0:
            return
        rows, length = (1, *tensor.shape)[-2:]
        if part == "mask" and rows == batch.rows and length >= batch.length:
            mask = _as_mask(tensor)
            past = np.count_nonzero(mask[:, : length - batch.length], axis=1)
            is_sure = tensor.name.endswith(("attention_mask", "padding_mask"))
            is_sure = is_sure or len(self._names[part]) == 1
            current = mask[:, length - batch.length :]
            if is_sure or _marks_padding(current, batch.ids):
                self.note(batch, mask=current.tolist(), past=past.tolist())
        elif (
            part != "mask"
            and tensor.is_integer
            and length == batch.length
            and rows in (1, batch.rows)
        ):
            values = np.broadcast_to(tensor.read(), (batch.rows, length)).astype(np.int64)
            batch.positions = values if part == "positions" else batch.positions
            self.note(batch, **{part: values.tolist()})

    def _sketch(self, batch: Batch, tensors: list[Tensor], is_result: bool = False) -> None:
        for tensor in tensors:
            if tensor.slot == NONE or not _has_tokens(tensor):
                continue
            key = tensor.content, tensor.shape, batch.number
            if tensor.content is None or key not in self._sketched:
                owner, place = _placed(batch, tensor.shape, is_result)
                if place is None or _width(tensor, place) > token_sketch.MAX_WIDTH:
                    continue
                size = self._affordable(tensor, place)
                self._sketched[key] = self._add_sketch(owner, tensor, place, size)
            self._log.add("token_slots", [tensor.slot, self._sketched[key]])

    def _affordable(self, tensor: Tensor, place: _Place) -> int:
        width = _width(tensor, place)
        if math.prod(tensor.shape) <= _DECODING_BATCH * width:
            return TOKEN_SKETCH_SIZE
        bits = int(re.findall(r"\d+", tensor.dtype)[0])
        by_share = width * bits // 32 // _SHARE - 1  # the norm takes one
        size = max(by_share, TOKEN_SKETCH_SIZE * _FULLY_SKETCHED // self._token_count, 1)
        return min(1 << size.bit_length() - 1, TOKEN_SKETCH_SIZE)

    def _add_sketch(self, batch: Batch, tensor: Tensor, place: _Place, size: int) -> int:
        return self._add_array(batch, tensor, place, 1 + size, tensor.sketch(place.axes, size))

    def _add_array(
        self, batch: Batch, tensor: Tensor, place: _Place, columns: int, array: Any
    ) -> int:
        rows = math.prod(tensor.shape) // _width(tensor, place)
        self._log.add_token_values(array)
        return self._log.add("token_arrays", [batch.number, int(place.layout), rows, columns])

    def _note_logits(self, batch: Batch, logits: Tensor, may_decode: bool) -> None:
        owner, place = _placed(batch, logits.shape, True)
        if place is None or owner is not batch or _width(logits, place) != logits.shape[-1]:
            return
        assert batch.ids is not None
        count = math.prod(logits.shape[:-1])
        if place.layout is Layout.SEQUENCES:
            following, ends = np.zeros(count, np.int64), np.arange(count)
        else:
            kept = count // batch.rows
            grid = np.arange(count).reshape(batch.rows, kept)
            following, is_end = np.roll(batch.ids, -1, axis=1)[:, -kept:], grid % kept == kept - 1
            if batch.rows == 1 and batch.positions is not None:  # an engine's flat batch
                is_end[:, :-1] = np.diff(batch.positions[:, -kept:]) != 1
            if place.layout is Layout.TIME_FIRST:
                following, is_end = following.T, is_end.T
            ends = np.flatnonzero(is_end)[:_MOST_ENDS]
        found = logits.log_probs(place.axes, following.reshape(-1).clip(0, logits.shape[-1] - 1))
        self.note(batch, log_probs=self._add_array(batch, logits, place, 1, found))
        if may_decode:
            picked = token_sketch.as_float32(logits.tokens(place.axes, ends), logits.dtype)
            log_probs = token_sketch.log_softmax(picked)
            top = np.argpartition(-log_probs, min(CANDIDATES, picked.shape[1] - 1))[:, :CANDIDATES]
            likeliest = _as_json(np.take_along_axis(log_probs, top, axis=1))
            self.note(batch, ends=ends.tolist(), top=top.tolist(), top_log_probs=likeliest)
            self._undecided = batch, log_probs


def _placed(batch: Batch, shape: tuple[int, ...], is_result: bool) -> tuple[Batch, _Place | None]:
    """A decoder also works on its encoder's tokens."""
    for owner in filter(None, (batch, batch.source)):
        if place := owner.place_of(shape):
            return owner, place
    return batch, batch.place_of_ends(shape, is_result)


def _width(tensor: Tensor, place: _Place) -> int:
    return math.prod(n for axis, n in enumerate(tensor.shape) if axis not in place.axes)


def _has_tokens(tensor: Tensor) -> bool:
    """A mask speaks of pairs of tokens."""
    is_real = tensor.is_integer or (tensor.is_float and "complex" not in tensor.dtype)
    return is_real and bool(tensor.shape) and 0 not in tensor.shape and "mask" not in tensor.name


def _is_data(tensor: Tensor) -> bool:
    return _has_tokens(tensor) and not re.search("pos|label", tensor.name)


def _are_ids(tensor: Tensor) -> bool:
    return tensor.is_integer and len(tensor.shape) in (1, 2) and 0 not in tensor.shape


def _are_logits(batch: Batch, tensor: Tensor) -> bool:
    if batch.ids is None or not (tensor.is_float and _has_tokens(tensor)) or len(tensor.shape) < 2:
        return False
    is_named = tensor.name.endswith("logits") and tensor.shape[-1] > batch.ids.max()
    return bool(is_named or batch.is_vocabulary(tensor.shape[-1]))


def _as_mask(tensor: Tensor) -> NDArray[np.int64]:
    """Zero for padding. Packed documents may each have a number of their own."""
    values = np.atleast_2d(token_sketch.as_float32(tensor.read(), tensor.dtype))
    marks_padding = "pad" in tensor.name or values.min() < 0
    return np.asarray(values == 0 if marks_padding else np.nan_to_num(values), np.int64)


def _marks_padding(mask: NDArray[np.int64], ids: NDArray[np.int64] | None) -> bool:
    """A `mask` may be of anything, and of either sense. Padding is one id, at the ends of rows."""
    is_contiguous = (np.diff(mask != 0, axis=1, prepend=False, append=False).sum(axis=1) <= 2).all()
    return bool(is_contiguous and ids is not None and len(np.unique(ids[mask == 0])) <= 1)


def _as_json(log_probs: NDArray[np.float32]) -> list[list[float]]:
    finite = np.nan_to_num(log_probs, nan=_LEAST_LOG_PROB, neginf=_LEAST_LOG_PROB)
    return finite.astype(np.float64).round(7).tolist()  # type: ignore[no-any-return]
