"""Runs a live model again and again from one state, and leaves it as it was."""

import random
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from probeboard.collector.capture import Capture
from probeboard.collector.experiments.plan import Experiment, surgery_for
from probeboard.collector.experiments.references import as_numbers
from probeboard.collector.frameworks import adapter_for, as_models
from probeboard.collector.options import Options
from probeboard.collector.run import Destination
from probeboard.trace.arrays import Array

_ALWAYS_CHECKED_BYTES = 1 << 16
_MISFIT = re.compile(r"same (dtype|device)|mixed dtype|scalar type|Input type \(")


class Bench:
    """Use it in a `with`. The weights are copied to a file in `scratch`, and not held twice."""

    def __init__(self, model: Any, run: Callable[[Any], object], scratch: Path) -> None:
        self._model, self._run, self._scratch = model, run, scratch
        self._models = as_models(model)
        self._adapter = adapter_for(self._models)
        self._surgery, self._reader = surgery_for(self._adapter), self._adapter.reader()
        self._saved: list[tuple[Any, int, int]] = []  # a tensor, and its offset and size in bytes
        self._written: set[int] = set()  # the offsets of those that a run was seen to write to
        self._runs = 0
        self._fits_inputs = False

    def __enter__(self) -> "Bench":
        self._file = TemporaryFile(dir=self._scratch)
        for tensor in self._surgery.state_of_models(self._models):
            if (data := self._bytes_of(tensor)) is not None:
                self._saved.append((tensor, self._file.tell(), data.size))
                self._file.write(data.data)
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            if self._runs > 1:
                self._restore_weights(all_of_them=True)

    def capture(self, folder: Path, options: Options, experiment: Experiment | None = None) -> Path:
        try:
            return self._capture(folder, options, experiment)
        except RuntimeError as error:
            if self._runs > 1 or not _MISFIT.search(str(error)):
                raise
        # One batch serves both models, and suits only the other's dtype or device.
        self._fits_inputs, self._runs = True, 0
        return self._capture(folder, options, experiment)

    def _capture(self, folder: Path, options: Options, experiment: Experiment | None) -> Path:
        with self._undone():
            capture = Capture(self._adapter, Destination(folder), options, experiment)
            capture.tells_cost = False
            try:
                capture.resume(self._models)
                self._run(self._model)
                capture.next_step()
            except BaseException as error:
                capture.suspend(error)
                capture.next_step(may_stop=False)
                raise
            finally:
                capture.close()
        return folder

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """To read all weights costs as much as a short step, so the first run says which change."""
        with ExitStack() as undo:
            self._runs += 1
            undo.callback(self._restore_weights, all_of_them=self._runs == 1)
            undo.callback(random.setstate, random.getstate())
            undo.callback(np.random.set_state, np.random.get_state())
            for model in self._models:
                for _, module in self._surgery.named_modules(model, ""):
                    undo.callback(_attributes_restorer(module))
            undo.enter_context(self._surgery.undone(self._models))
            for model in self._models if self._fits_inputs else ():
                self._surgery.fit_inputs(model)  # its hook goes with the attributes
            yield

    def _restore_weights(self, *, all_of_them: bool) -> None:
        for tensor, offset, size in self._saved:
            if not (all_of_them or offset in self._written or size <= _ALWAYS_CHECKED_BYTES):
                continue
            self._file.seek(offset)
            saved, now = self._file.read(size), self._array_of(tensor)
            assert now is not None
            if not np.array_equal(_words(np.frombuffer(saved, np.uint8)), _words(_flat(now))):
                self._written.add(offset)
                values = as_numbers(np.frombuffer(saved, now.dtype), self._reader.traits(tensor)[0])
                self._surgery.overwrite(tensor, self._surgery.like(tensor, values))

    def _array_of(self, tensor: Any) -> Array | None:
        elements = self._reader.elements(tensor, self._reader.traits(tensor))
        return elements and elements.backend.to_host(elements.array)

    def _bytes_of(self, tensor: Any) -> Array | None:
        return None if (array := self._array_of(tensor)) is None else _flat(array)


def _flat(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _words(data: Array) -> Array:
    """Wider items compare faster."""
    return data if data.size % 8 else data.view(np.uint64)


def _attributes_restorer(module: object) -> Callable[[], None]:
    """A run may switch a mode, count its calls, fill a cache or put a new buffer in place."""
    attributes = vars(module)
    holders = [attributes, *(one for one in attributes.values() if isinstance(one, dict | list))]
    contents = [list(one.items() if isinstance(one, dict) else one) for one in holders]

    def restore() -> None:
        for holder, content in zip(holders, contents, strict=True):
            if isinstance(holder, list):
                list.__setitem__(holder, slice(None), content)
            elif [(key, id(one)) for key, one in holder.items()] != [
                (key, id(one)) for key, one in content
            ]:
                holder.clear()
                holder.update(content)

    return restore
