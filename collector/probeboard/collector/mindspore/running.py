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
        self,
        context: Context,
        backward: Backward | None,
        call: Call,
        inputs: Inputs,
        arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None,
    ) -> None:
        """Make it within `observe`. With no `backward`, the call's gradients are left out.

        A cell gives its `arguments`, for which an experiment puts others in `crossing`.
        """
        self.call = context.recorder.begin(call)
        self._context = context
        self._backward = backward
        tensors = context.recorder.add(call, INPUT, inputs)
        self.crossing = None
        if arguments is not None and (substitution := context.recorder.substitution):
            self.crossing = substitution.enter(call, tensors, *arguments)
            tensors = self.crossing.inputs
        self._start = backward.before(tensors) if backward else None

    def run(self, compute: Callable[[], Any]) -> Any:
        try:
            result = compute()
        except BaseException:
            self._context.observe(self._context.recorder.end, self.call)
            if self.crossing is not None:
                self.crossing.abandon()
            raise
        substituted = self._context.observe(self._end, result)
        return result if substituted is None else substituted

    def _end(self, result: object) -> object:
        outputs = self._context.recorder.add(self.call, OUTPUT, values.results(result))
        if self._backward is not None:
            self._backward.after(self.call, self._start, outputs)
        self._context.recorder.end(self.call)
        return self.crossing and self.crossing.leave(result, outputs)
