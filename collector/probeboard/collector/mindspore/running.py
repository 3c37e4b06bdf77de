"""A cell's or an operator's call, from the recording of its arguments to that of its results."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from probeboard.collector.mindspore.backward import Backward
from probeboard.collector.mindspore.context import Context
from probeboard.collector.recording import values
from probeboard.collector.recording.calls import INPUT, OUTPUT, Call

Inputs = Iterable[tuple[object, object]]


class Running:
    def __init__(
        self, context: Context, backward: Backward | None, call: Call, inputs: Inputs
    ) -> None:
        """Make it within `observe`. With no `backward`, the call's gradients are left out."""
        self.call = context.recorder.begin(call)
        self._context = context
        self._backward = backward
        tensors = context.recorder.add(call, INPUT, inputs)
        self._start = backward.before(tensors) if backward else None

    def run(self, compute: Callable[[], Any]) -> Any:
        try:
            result = compute()
        except BaseException:
            self._context.observe(self._context.recorder.end, self.call)
            raise
        self._context.observe(self._end, result)
        return result

    def _end(self, result: object) -> None:
        outputs = self._context.recorder.add(self.call, OUTPUT, values.results(result))
        if self._backward is not None:
            self._backward.after(self.call, self._start, outputs)
        self._context.recorder.end(self.call)
