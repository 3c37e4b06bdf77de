"""Puts every hook in place for one recorded stretch, and takes them all away again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.parallel import DistributedDataParallel

from probeboard.collector.patches import Patches
from probeboard.collector.pytorch import compiler, modules, operators
from probeboard.collector.pytorch.backward import Backward
from probeboard.collector.pytorch.collectives import Collectives
from probeboard.collector.pytorch.context import Context, is_in_backward
from probeboard.collector.pytorch.naming import Operator
from probeboard.collector.pytorch.parameters import Gradients, Updates
from probeboard.collector.pytorch.replicas import Averaging
from probeboard.collector.pytorch.streams import GraphGuard
from probeboard.collector.recording.recorder import Recorder
from probeboard.collector.recording.saving import Saved

if TYPE_CHECKING:
    from probeboard.collector.pytorch.taps import Taps


class Session:
    def __init__(self, models: Sequence[torch.nn.Module], recorder: Recorder) -> None:
        self._recorder = recorder
        self._context = context = Context(models, recorder)
        self._backward = Backward(context)
        self._gradients = Gradients(context, self._backward)
        sees_operators = recorder.options.level != "module"
        self._operators = operators.Operators(context, self._backward) if sees_operators else None
        self._taps: Taps | None = None
        if recorder.options.inside_compiled:
            from probeboard.collector.pytorch.taps import Taps  # it loads the compiler

            self._taps = Taps(context, self._backward)
        self._modules = modules.Modules(
            context, self._backward, self._gradients, self._operators, self._taps
        )
        self._collectives = Collectives(context)
        self._averagings = [
            Averaging(context, path, module)
            for path, module in context.modules.values()
            if isinstance(module, DistributedDataParallel)
        ]
        self._saved = Saved(context)
        self._undo = ExitStack()
        self._compiled_before = compiler.calls_captured()

    def attach(self) -> None:
        context, undo = self._context, self._undo
        undo.callback(self._backward.detach)
        undo.callback(self._gradients.detach)
        undo.callback(self._saved.detach)
        for path, module in context.modules.values():
            context.observe(self._gradients.watch, path, module)
        parts: list[Any] = [self._modules, self._collectives, Updates(context), *self._averagings]
        for part in filter(None, (GraphGuard(), *parts, self._taps)):
            undo.callback(part.detach)
            part.attach()
        patches = Patches()
        undo.callback(patches.restore)
        patches.wrap(torch.autograd.Variable, "_execution_engine", self._watching_passes)
        compiler.exempt(modules.call_module, operators.HANDLER)
        if self._operators is not None:
            undo.callback(self._operators.switch, False)
            self._operators.switch(True)

    def detach(self) -> None:
        with self._undo:
            self._context.observe(self._finish)
            self._context.is_live = False

    def save(self, name: str, value: object, gradient: bool) -> None:
        if not (compiler.is_tracing() or compiler.is_intercepting()):
            self._context.observe(self._saved.add, name, value, gradient)

    def add_module(self, path: str, module: torch.nn.Module) -> None:
        self._context.add_modules(path, module)

    def run_operator(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self._operators is None or compiler.is_tracing() or compiler.is_intercepting():
            return function(*args, **kwargs)
        return self._operators.run(Operator(name), function, args, kwargs)

    def _watching_passes(self, engine: Any) -> Any:
        """Megatron's pipelines call the engine directly, so `backward()` is no place to watch."""

        class Engine(torch._C._ImperativeEngine):
            run_backward = staticmethod(partial(self._run_pass, engine.run_backward))

        return Engine()

    def _run_pass(self, run_backward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`backward()` reaches the engine with our mode off, which would hide recomputation."""
        was_on = self._operators is not None and self._operators.switch(True)
        try:
            return run_backward(*args, **kwargs)
        finally:
            if self._operators is not None:
                self._operators.switch(was_on)
            if not is_in_backward():  # reentrant checkpointing runs one pass within another
                self._context.observe(self._finish_pass)

    def _finish_pass(self) -> None:
        if self._taps is not None:
            self._taps.finish_pass()
        self._backward.finish_pass()
        self._gradients.finish_pass()
        for averaging in self._averagings:
            averaging.finish_pass()

    def _finish(self) -> None:
        self._finish_pass()
        self._collectives.finish()
        if self._taps is not None:
            self._taps.finish()
        if compiler.calls_captured() != self._compiled_before:
            self._recorder.notices.warn(compiler.unseen(self._recorder.options))
        self._context.check_a_module_was_called()
