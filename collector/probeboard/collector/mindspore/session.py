"""Puts every wrapper in place for one recorded stretch, and takes them all away again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import mindspore as ms

from probeboard.collector.mindspore.backward import Backward
from probeboard.collector.mindspore.cells import Cells
from probeboard.collector.mindspore.collectives import Collectives
from probeboard.collector.mindspore.compiler import Regions
from probeboard.collector.mindspore.context import Context
from probeboard.collector.mindspore.internals import executor
from probeboard.collector.mindspore.operators import Operators
from probeboard.collector.mindspore.parameters import record_gradients
from probeboard.collector.patches import Patches
from probeboard.collector.recording.recorder import Recorder
from probeboard.collector.recording.saving import Saved
from probeboard.core.warnings import Notice


class Session:
    def __init__(self, models: Sequence[ms.nn.Cell], recorder: Recorder) -> None:
        self._recorder = recorder
        self._context = context = Context(models, recorder)
        self._backward = Backward(context)
        self._operators = Operators(context, self._backward)
        self._collectives = Collectives(context)
        self._saved = Saved(context)
        self._undo = ExitStack()

    def attach(self) -> None:
        context, undo, level = self._context, self._undo, self._recorder.options.level
        patches, operator_patches = Patches(), Patches()
        for step in (self._backward.detach, self._saved.detach, patches.restore):
            undo.callback(step)
        undo.callback(operator_patches.restore)
        patches.wrap(ms.nn.Cell, "__call__", Cells(context, self._backward).recording)
        patches.wrap(type(executor), "grad", self._watching_passes)
        Regions(context, self._operators, operator_patches).wrap_all(patches)
        if level == "kernel" and hasattr(ms, "MsDispatchMode"):
            undo.enter_context(self._operators.kernel_mode())
        elif level != "module":
            self._operators.wrap_all(operator_patches)
            if level == "kernel":
                self._recorder.notices.warn(Notice.NO_DISPATCH_MODE())
        self._collectives.wrap_all(operator_patches)

    def detach(self) -> None:
        with self._undo:
            self._context.observe(self._finish)
            self._context.is_live = False

    def save(self, name: str, value: object, gradient: bool) -> None:
        if not self._context.is_compiled:
            self._context.observe(self._saved.add, name, value, gradient)

    def add_module(self, path: str, module: ms.nn.Cell) -> None:
        self._context.add_modules(path, module)

    def run_operator(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self._recorder.options.level == "module":
            return function(*args, **kwargs)
        inputs = [*enumerate(args), *kwargs.items()]
        return self._operators.run(name, inputs, partial(function, *args, **kwargs))

    def _watching_passes(self, run_backward: Callable[..., Any]) -> Callable[..., Any]:
        """`grad`, `value_and_grad`, `GradOperation` and `vjp` all end here."""
        context = self._context

        def watched(runner: Any, function: Any, options: Any, weights: Any, *args: Any) -> Any:
            context.passes += 1
            try:
                result = run_backward(runner, function, options, weights, *args)
            finally:
                context.passes -= 1
                if not context.passes:
                    context.observe(self._backward.finish_pass)
            if not context.passes:
                context.observe(record_gradients, context, self._backward, weights, result)
            return result

        return watched

    def _finish(self) -> None:
        self._collectives.finish()
        self._context.check_a_module_was_called()
