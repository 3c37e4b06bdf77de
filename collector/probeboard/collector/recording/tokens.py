"""Shows live tensors to the token tracker, and follows what only a live run can tell."""

from __future__ import annotations

import inspect
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.notices import Notices
from probeboard.collector.options import Options
from probeboard.collector.recording import values
from probeboard.collector.recording.calls import (
    BACKWARD,
    FORWARD,
    INPUT,
    MODULE,
    OUTPUT,
    PARAMETER,
    SAVED,
    Call,
)
from probeboard.collector.recording.step_file import StepFile
from probeboard.collector.recording.values import TensorReader, UnreadableError
from probeboard.collector.summaries import Elements
from probeboard.collector.summaries.sums import Pending
from probeboard.core import token_sketch
from probeboard.core.capture import NONE
from probeboard.core.token_sketch import TOKEN_SKETCH_SIZE, Axes
from probeboard.core.tokens import Batch, Tensor, TokenTracker
from probeboard.core.warnings import Notice

_CACHE = re.compile(r"(^|_)(past|caches?|kv|mems)($|_)|^states?$")
_CACHE_DEPTH = 5
_SAME_ROW = 1e-5  # a device need not add a row up in the same order twice

Items = Iterable[tuple[object, object]]
Recorded = tuple[int, Hashable]  # a slot, and something equal for equal values
_UNRECORDED: Recorded = NONE, None


class _LiveTensor(Tensor):
    def __init__(
        self, name: str, tensor: object, place: Recorded, reader: TensorReader, rows: StepFile
    ) -> None:
        self.traits, (slot, content) = reader.traits(tensor), place
        super().__init__(name, self.traits.shape, self.traits.dtype, slot, content)
        self._tensor, self._reader, self._rows = tensor, reader, rows

    @cached_property
    def _elements(self) -> Elements:
        elements = self._reader.elements(self._tensor, self.traits)
        if elements is None:
            raise UnreadableError
        return elements

    def read(self) -> NDArray[Any]:
        return self._elements.backend.to_host(self._elements.array)

    def sketch(self, axes: Axes, size: int) -> Pending:
        array, dtype, backend, _ = self._elements
        return self._rows.summaries.fetch(backend, backend.sketch_tokens(array, dtype, axes, size))

    def log_probs(self, axes: Axes, ids: NDArray[np.int64]) -> Pending:
        array, dtype, backend, _ = self._elements
        return self._rows.summaries.fetch(backend, backend.log_probs(array, dtype, axes, ids))

    def tokens(self, axes: Axes, chosen: NDArray[np.int64]) -> NDArray[Any]:
        array, _, backend, _ = self._elements
        return backend.to_host(backend.by_token(array, axes)[chosen])


class TokenRecorder:
    def __init__(
        self, rows: StepFile, reader: TensorReader, options: Options, notices: Notices
    ) -> None:
        self._rows, self._reader, self._notices = rows, reader, notices
        self._is_on = bool(options.tokens) and options.statistics
        self._tracker = TokenTracker(
            rows, {} if isinstance(options.tokens, bool) else options.tokens
        )
        self._cache: object = None  # what the outermost call was given
        self._cached_rows: NDArray[np.float32] | None = None  # as the last such call left them
        self._random_state: Hashable = None  # likewise

    def wants(self, call: Call) -> bool:
        return self._is_on and call.kind in (MODULE, SAVED) and not call.recomputed

    def add(
        self,
        call: Call,
        role: str,
        items: Items,
        leaves: Sequence[tuple[str, Any]],
        recorded: Mapping[str, Recorded],
    ) -> None:
        """`recorded` is by key, for those leaves that were given a slot."""
        if role == PARAMETER:
            self._tracker.weights([tuple(tensor.shape) for _, tensor in leaves])
            return
        names = _positional_names(call.function) if role == INPUT and leaves else ()
        tensors = [
            _LiveTensor(
                _named(key, names), leaf, recorded.get(key, _UNRECORDED), self._reader, self._rows
            )
            for key, leaf in leaves
        ]
        tensors = [
            one for one in tensors if one.traits.sharding is None and one.traits.layout is None
        ]
        try:
            if call.phase == BACKWARD and call.twin is not None:
                self._tracker.gradients(call.twin.index, [*tensors])
            elif call.phase == FORWARD and tensors:
                named = [(_named(str(key), names), value) for key, value in items]
                (self._outputs if role == OUTPUT else self._inputs)(call, named, tensors)
        except UnreadableError:
            pass  # the recorder has said so
        except Exception as error:  # noqa: BLE001
            self._is_on = False
            self._notices.failed(error)

    def seal(self) -> None:
        for part, name in self._tracker.unfound.items() if self._is_on else ():
            self._notices.warn(Notice.TOKEN_INPUT_UNFOUND(part=part, name=name))

    def _inputs(self, call: Call, items: Items, tensors: list[_LiveTensor]) -> None:
        earlier, is_outermost = self._tracker.batch, call.parent is None
        self._tracker.inputs(call.index, call.module, is_outermost, [*tensors])
        if not is_outermost or (batch := self._tracker.batch) is None or batch is earlier:
            return
        self._cache = _cache_among(items)
        if earlier is None or self._random_state is None:
            return
        if self._reader.random_state(tensors[0].traits.device) != self._random_state:
            self._tracker.note(batch, is_sampled=True)
        now = None if self._cached_rows is None else self._rows_of(self._cache, batch)
        if parents := _same_rows(now, self._cached_rows):
            self._tracker.note(batch, parents=parents)

    def _outputs(self, call: Call, items: Items, tensors: list[_LiveTensor]) -> None:
        is_outermost = call.parent is None and call.kind == MODULE
        may_decode = is_outermost and not any(one.traits.requires_grad for one in tensors)
        self._tracker.outputs(call.index, is_outermost, [*tensors], may_decode)
        if not is_outermost:
            return
        cache, self._cache, self._cached_rows, self._random_state = self._cache, None, None, None
        if may_decode and (batch := self._tracker.batch) and batch.ids is not None:
            results = [one for _, value in items for one in values.members(value) or ()]
            returned = _cache_among(results)
            self._cached_rows = self._rows_of(cache if returned is None else returned, batch)
            self._random_state = self._reader.random_state(tensors[0].traits.device)

    def _rows_of(self, cache: object, batch: Batch) -> NDArray[np.float32] | None:
        """Sketches of a KV cache's rows. Only they show how beam search has reordered it.

        The first layer's last entry owes nothing to the tokens before it, so the last layer's do.
        """
        if batch.rows == 1:
            return None
        for leaf in _tensors_last_first(cache, self._reader.tensor_types, _CACHE_DEPTH):
            tensor = _LiveTensor("", leaf, _UNRECORDED, self._reader, self._rows)
            if tensor.is_float and len(tensor.shape) > 2 and tensor.shape[0] == batch.rows:
                if not 0 < np.prod(tensor.shape[1:]) <= token_sketch.MAX_WIDTH:
                    return None
                return np.asarray(tensor.sketch((0,), TOKEN_SKETCH_SIZE).result())
        return None


def _same_rows(now: NDArray[Any] | None, before: NDArray[Any] | None) -> list[int]:
    """For each row, an earlier one that it is a copy of, its own if it can. Or none at all."""
    if now is None or before is None:
        return []
    is_same = np.abs(now[:, None] - before).max(axis=2) <= _SAME_ROW * now[:, :1]
    rows: list[int] = (is_same * (1 + np.eye(*is_same.shape))).argmax(axis=1).tolist()
    return rows if is_same.any(axis=1).all() else []


def _cache_among(items: Items) -> object:
    caches = (value for key, value in items if _CACHE.search(str(key)))
    return next((one for one in caches if values.as_constant(one) is None), None)


def _tensors_last_first(value: object, types: tuple[type, ...], depth: int) -> Iterator[Any]:
    if isinstance(value, types):
        yield value
    elif depth:
        members = values.members(value) or getattr(value, "__dict__", {}).items()
        for _, member in reversed(list(members)):
            yield from _tensors_last_first(member, types, depth - 1)


def _named(key: str, names: Sequence[str]) -> str:
    return names[int(key)] if key.isdecimal() and int(key) < len(names) else key


def _positional_names(function: Any) -> tuple[str, ...]:
    return _names_of(method) if (method := getattr(function, "__func__", None)) else ()


@lru_cache(maxsize=1024)
def _names_of(method: Any) -> tuple[str, ...]:
    try:
        _, *parameters = inspect.signature(method).parameters.values()
    except (TypeError, ValueError):  # a compiled method has no signature
        return ()
    return tuple(one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD)
