"""Records the calls of cells by wrapping `Cell.__call__`.

Hooks would be copied with the network, and compiled into any graph that holds their cell.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import mindspore as ms

from probeboard.collector.mindspore.backward import Backward
from probeboard.collector.mindspore.context import Context
from probeboard.collector.mindspore.parameters import Updates, is_optimizer, state_of
from probeboard.collector.mindspore.running import Running
from probeboard.collector.recording import values
from probeboard.collector.recording.calls import MODULE, PARAMETER, Call
from probeboard.collector.recording.context import OpenModule

# Every cell has these, and they say nothing about what it computes.
_NOT_SETTINGS = frozenset(
    f"self.{name}"
    for name in (
        *("requires_grad", "is_top_cell", "arguments_key", "grad_ops_label", "has_bprop"),
        *("instance_count", "pynative", "parameter_broadcast_done", "ge_sync_data"),  # until 2.5
    )
)


class Cells:
    def __init__(self, context: Context, backward: Backward) -> None:
        self._context = context
        self._backward = backward
        self._updates = Updates(context)

    def recording(self, plain_call: Callable[..., Any]) -> Callable[..., Any]:
        context = self._context

        def call_cell(cell: ms.nn.Cell, /, *args: Any, **kwargs: Any) -> Any:
            if context.is_compiled:
                return plain_call(cell, *args, **kwargs)
            if is_optimizer(cell):
                with self._updates.stepping(cell, *args, *kwargs.values()):
                    return plain_call(cell, *args, **kwargs)
            is_known = id(cell) in context.modules and not context.thread.is_updating
            context.opens_graph = cell.requires_grad
            running = context.observe(self._begin, cell, args, kwargs) if is_known else None
            context.opens_graph = False
            if running is None:
                return plain_call(cell, *args, **kwargs)
            if running.crossing is not None:
                args, kwargs = running.crossing.args, running.crossing.kwargs
            context.thread.open.append(OpenModule(running.call, cell, sys._getframe()))
            try:
                return running.run(partial(plain_call, cell, *args, **kwargs))
            finally:
                context.thread.open.pop()

        return call_cell

    def _begin(self, cell: ms.nn.Cell, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Running:
        context = self._context
        call = Call(MODULE, type(cell).__name__, module=context.modules[id(cell)][0])
        call.function = cell.construct
        context.situate(call)
        context.count_call(call, cell)
        inputs = [*enumerate(args), *kwargs.items(), *_settings(cell)]
        running = Running(context, self._backward, call, inputs, (args, kwargs))
        context.recorder.add(call, PARAMETER, state_of(cell))
        return running


def _settings(cell: ms.nn.Cell) -> Iterator[tuple[str, object]]:
    return (setting for setting in values.settings(cell) if setting[0] not in _NOT_SETTINGS)
