"""The batches that a step's model was given, and what is known of each of their tokens."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from probeboard.core.token_sketch import TOKEN_SKETCH_SIZE
from probeboard.core.tokens import Layout
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints, take

_COLUMNS = [1, *(1 + (1 << bits) for bits in range(TOKEN_SKETCH_SIZE.bit_length()))]


@dataclass(frozen=True)
class Candidates:
    """What may follow each token that ends a sequence. A row is one such token."""

    ends: Ints  # rows of the batch's `log_probs`
    ids: Ints  # the likeliest
    log_probs: Floats
    following: Ints  # the ids that the next batch holds, ascending
    following_log_probs: Floats


@dataclass(frozen=True)
class Batch:
    """The grids are `[rows, length]`. A cell is one place in such a grid, padding included."""

    shape: tuple[int, int]
    source: int  # for a decoder's batch, the encoder's; else ABSENT
    ids: Ints | None
    contents: int  # where floats stand in for ids, the array of their sketches; else ABSENT
    positions: Ints | None
    mask: Ints | None  # zero for padding
    past: Ints | None  # by row, how many cached tokens the mask admits
    labels: Ints | None
    parents: Ints | None  # by row, the row of the batch before whose KV cache it was given
    is_sampled: bool  # random numbers were drawn since the batch before
    log_probs: int  # the array of each token's for the id in the next cell, or ABSENT
    candidates: Candidates | None

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @cached_property
    def is_real(self) -> Bools:
        return np.ones(self.shape, bool) if self.mask is None else self.mask != 0


@dataclass(frozen=True)
class Tokens:
    """An array has a row for each of some tokens: a norm and a sketch, or a log-probability."""

    batches: list[Batch]
    pass_of_call: Ints  # the batch that the outermost module had when the call began, or ABSENT
    array_of_slot: Ints
    arrays: Ints  # a row for each: its batch, its `Layout`, its rows and its columns
    values: Array  # float32: all the arrays, back to back

    @classmethod
    def from_lists(
        cls, lists: Mapping[str, list[Any]], values: Array, new_call: Ints, new_slot: Ints
    ) -> "Tokens | None":
        """From what a `TokenTracker` wrote. `new_call` and `new_slot` map its indices to ours.

        Raises ValueError, TypeError or LookupError for rows that do not fit together.
        """
        if not lists["batches"]:
            return None
        arrays = np.array([row[:4] for row in lists["token_arrays"]], np.int64).reshape(-1, 4)
        fields: list[dict[str, Any]] = [{} for _ in lists["batches"]]
        for number, more, *_ in lists["batch_fields"]:
            fields[number] |= more
        rows = enumerate(zip(lists["batches"], fields, strict=True))
        batches = [_batch(number, row, own, arrays) for number, (row, own) in rows]
        _check_arrays(arrays, batches, len(values))

        begun = np.full(len(new_call), ABSENT)
        for number, (call, *_) in enumerate(lists["batches"]):
            begun[call] = begun[call] if call == ABSENT else number
        pass_of_call = np.empty((new_call != ABSENT).sum(), np.int64)
        pass_of_call[new_call[new_call != ABSENT]] = np.maximum.accumulate(begun)[
            new_call != ABSENT
        ]
        slots, of_slot = np.array(lists["token_slots"], np.int64).reshape(-1, 2).T
        if (of_slot < 0).any() or (arrays[of_slot, 3] == 1).any():
            raise ValueError("a slot's token sketches do not exist")
        array_of_slot = np.full(len(new_slot), ABSENT)
        array_of_slot[new_slot[slots]] = of_slot
        return cls(batches, pass_of_call, array_of_slot, arrays, values)

    @cached_property
    def offsets(self) -> Ints:
        return np.append(0, np.cumsum(self.arrays[:, 2] * self.arrays[:, 3]))

    def array(self, number: int) -> Array:
        flat = self.values[self.offsets[number] : self.offsets[number + 1]]
        return flat.reshape(self.arrays[number, 2:])

    def batch_of_slot(self, slots: Ints) -> Ints:
        return take(self.arrays[:, 0], self.array_of_slot[slots], ABSENT)


def _batch(number: int, row: list[int], fields: dict[str, Any], arrays: Ints) -> Batch:
    _, rows, length, source, *_ = map(int, row)
    if min(rows, length) < 1 or not ABSENT <= source < number:
        raise ValueError(f"batch {number} has the shape {[rows, length]} and the source {source}")

    def integers(name: str, *shape: int) -> Ints | None:
        return np.array(fields[name], np.int64).reshape(shape) if name in fields else None

    def array(name: str, columns: int) -> int:
        index = int(fields.get(name, ABSENT))
        if index != ABSENT and (arrays[index, 0], arrays[index, 3]) != (number, columns):
            raise ValueError(f"the {name} of batch {number} are another's")
        return index

    log_probs, contents = array("log_probs", 1), array("contents", _COLUMNS[-1])
    if "ids" not in fields and contents != ABSENT and arrays[contents, 2] != rows * length:
        raise ValueError(f"the contents of batch {number} are not of its shape")
    return Batch(
        (rows, length),
        source,
        integers("ids", rows, length),
        contents,
        integers("positions", rows, length),
        integers("mask", rows, length),
        integers("past", rows),
        integers("labels", rows, length),
        integers("parents", rows),
        bool(fields.get("is_sampled")),
        log_probs,
        _candidates(fields, int(arrays[log_probs, 2])) if "ends" in fields else None,
    )


def _candidates(fields: dict[str, Any], count: int) -> Candidates:
    ends, following = (np.array(fields.get(name, ()), np.int64) for name in ("ends", "following"))
    if not ((ends >= 0) & (ends < count)).all():
        raise ValueError("a sequence ends at a token that does not exist")
    ids = np.array(fields["top"], np.int64).reshape(len(ends), -1)
    return Candidates(
        ends,
        ids,
        np.array(fields["top_log_probs"], np.float64).reshape(ids.shape),
        following,
        np.array(fields.get("following_log_probs", ()), float).reshape(len(ends), len(following)),
    )


def _check_arrays(arrays: Ints, batches: list[Batch], value_count: int) -> None:
    batch, layout, count, columns = arrays.T
    rows, length = np.array([one.shape for one in batches])[batch].T
    fits = np.select(
        [layout <= Layout.FLAT, layout == Layout.SHARED, layout == Layout.LAST],
        [count == rows * length, count == length, count % rows == 0],
        layout == Layout.SEQUENCES,
    )
    fits &= (arrays >= 0).all(axis=1) & (count > 0) & (count <= rows * length)
    if not (fits.all() and np.isin(columns, _COLUMNS).all() and count @ columns == value_count):
        raise ValueError("the token sketches do not fit their batches")
