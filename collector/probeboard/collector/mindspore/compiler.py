"""Keeps out of the compiler's way. It reads the source of what it calls, and must not find ours."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import mindspore as ms

from probeboard.collector.mindspore.context import Context
from probeboard.collector.mindspore.internals import api
from probeboard.collector.mindspore.operators import Operators
from probeboard.collector.patches import Patches
from probeboard.core.operators import bare_name
from probeboard.core.warnings import Notice


class Regions:
    """What `jit` or graph mode compiles runs with the operators' wrappers `lifted`."""

    def __init__(self, context: Context, operators: Operators, lifted: Patches) -> None:
        self._context = context
        self._operators = operators
        self._lifted = lifted
        self._bytecode: list[AbstractContextManager[None]] = []  # its regions that are running

    def wrap_all(self, patches: Patches) -> None:
        executor = getattr(api, "_JitExecutor", None) or api._MindsporeFunctionExecutor
        patches.wrap(executor, "__call__", self._recording_function)
        patches.wrap(ms.nn.Cell, "compile_and_run", self._recording_graph)
        patches.wrap(ms.nn.Cell, "compile", self._compiling)
        if bytecode := getattr(api, "PIJitCaptureContext", None):
            patches.wrap(bytecode, "__enter__", self._entering_bytecode)
            patches.wrap(bytecode, "__exit__", self._leaving_bytecode)
        if tracer := getattr(api, "_jit_trace", None):
            patches.wrap(sys.modules[tracer.__module__], "_jit_trace_begin", self._beginning_trace)

    def _recording_function(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(executor: Any, *args: Any, **kwargs: Any) -> Any:
            shown = args if executor.obj is None else args[1:]
            compute = partial(self._compiling(run), executor, *args, **kwargs)
            return self._run(
                executor.fn.__qualname__, [*enumerate(shown), *kwargs.items()], compute
            )

        return recorded

    def _recording_graph(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(cell: Any, *args: Any, **kwargs: Any) -> Any:
            name = f"{type(cell).__name__}.construct"
            compute = partial(self._compiling(run), cell, *args, **kwargs)
            return self._run(name, [*enumerate(args), *kwargs.items()], compute)

        return recorded

    def _run(self, name: str, inputs: list[Any], compute: Callable[[], Any]) -> Any:
        self._tell_of(name)
        if self._context.recorder.options.level == "module" and self._context.thread.open:
            return compute()
        return self._operators.run(f"Jit.{bare_name(name)}", inputs, compute)

    def _tell_of(self, name: str) -> None:
        context = self._context
        if context.sees_operators:
            context.observe(context.recorder.notices.warn, Notice.INSIDE_GRAPH(name=name))

    def _compiling(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def unseen(*args: Any, **kwargs: Any) -> Any:
            with self._unseen():
                return run(*args, **kwargs)

        return unseen

    @contextmanager
    def _unseen(self) -> Iterator[None]:
        self._context.regions += 1
        try:
            with self._lifted.lifted():
                yield
        finally:
            self._context.regions -= 1

    def _beginning_trace(self, begin: Callable[..., Any]) -> Callable[..., Any]:
        def beginning(name: str, *args: Any, **kwargs: Any) -> Any:
            self._tell_of(name.partition("#")[0])
            return begin(name, *args, **kwargs)

        return beginning

    def _entering_bytecode(self, enter: Callable[[Any], None]) -> Callable[[Any], None]:
        def entering(capture: Any) -> None:
            self._tell_of(capture.fn.__qualname__)
            self._bytecode.append(self._unseen())
            self._bytecode[-1].__enter__()
            enter(capture)

        return entering

    def _leaving_bytecode(self, leave: Callable[..., None]) -> Callable[..., None]:
        def leaving(capture: Any, *error: object) -> None:
            leave(capture, *error)
            self._bytecode.pop().__exit__(None, None, None)

        return leaving
