"""Records the values that a script saves by name, and later their gradients."""

from __future__ import annotations

from typing import Any

from probeboard.collector.recording.calls import BACKWARD, OUTPUT, SAVED, Call
from probeboard.collector.recording.context import Context


class Saved:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._recorder = context.recorder
        self._handles: list[Any] = []

    def add(self, name: str, value: object, gradient: bool) -> None:
        call = Call(SAVED, name)
        self._context.situate(call)
        if call.recomputed:
            return
        tensors = self._recorder.add(self._recorder.begin(call), OUTPUT, [("", value)])
        self._recorder.end(call)
        for key, tensor in tensors if gradient else ():
            if self._context.needs_gradient(tensor):
                hook = self._context.hook(self._add_gradient, call, key)
                self._handles.append(tensor.register_hook(hook))

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _add_gradient(self, saved: Call, key: str, gradient: object) -> None:
        call = Call(SAVED, f"{saved.operator}_grad", BACKWARD, saved.module)
        call.stack, call.micro_step = saved.stack, saved.micro_step
        self._recorder.add(self._recorder.begin(call), OUTPUT, [(key, gradient)])
        self._recorder.end(call)
