"""Records operators: as the script calls them, or as the dispatcher runs them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _python_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from probeboard.collector.pytorch import collectives, compiler
from probeboard.collector.pytorch.backward import Backward
from probeboard.collector.pytorch.context import Context
from probeboard.collector.pytorch.naming import FUNCTIONAL_COLLECTIVES, Operator, operator_of
from probeboard.collector.recording import values
from probeboard.collector.recording.backward import Start
from probeboard.collector.recording.calls import INPUT, OPERATOR, OUTPUT, Call
from probeboard.collector.recording.context import Zone

_DETACH = torch.ops.aten.detach.default
_ABOVE_MODES = torch._C.DispatchKey.PythonTLSSnapshot
_FUNCTIONAL_PREFIXES = tuple(f"{namespace}." for namespace in FUNCTIONAL_COLLECTIVES)


class _Running(NamedTuple):
    call: Call
    start: Start | None


class Operators:
    """Its mode is in force, on the calling thread, only after `switch(True)`."""

    def __init__(self, context: Context, backward: Backward) -> None:
        self._context = context
        self._recorder = context.recorder
        self._backward = backward
        self._is_kernel = self._recorder.options.level == "kernel"
        self._mode = _KernelMode(self) if self._is_kernel else _FunctionMode(self)

    def switch(self, on: bool) -> bool:
        """Return whether it was on. Other modes keep their order, even those entered later."""
        modes = self._modes()
        was_on = self._mode in modes
        if on and not was_on:
            self._mode.__enter__()
        elif was_on and not on:
            pop, push = _DISPATCH_STACK if self._is_kernel else _FUNCTION_STACK
            later = [pop() for _ in modes[modes.index(self._mode) + 1 :]]
            self._mode.__exit__(None, None, None)
            for mode in reversed(later):
                push(mode)
        return was_on

    def run(
        self,
        operator: Operator,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        context = self._context
        running = context.observe(self._begin, operator, args, kwargs)
        if running is None:
            result = function(*args, **kwargs)
            if operator.name == "Tensor.detach":  # as ZeRO-3 does at each module's boundary
                context.observe(self._recorder.credit_like, result, args[0])
            return result
        try:
            result = function(*args, **kwargs)
        except BaseException:
            context.observe(self._recorder.end, running.call)
            raise
        is_written = result is None and operator.writes_first and bool(args)
        context.observe(self._end, running, args[0] if is_written else result, operator)
        return result

    def _modes(self) -> list[Any]:
        if self._is_kernel:
            return _python_dispatch._get_current_dispatch_mode_stack()
        return torch.overrides._get_current_function_mode_stack()  # type: ignore[no-any-return]

    def _begin(
        self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Running | None:
        if self._context.thread.is_updating:
            return None
        call = Call(OPERATOR, operator.name)
        zone = self._context.situate(call)
        if operator.name.startswith(_FUNCTIONAL_PREFIXES):
            if zone is Zone.COMPILED or not collectives.describe_functional(call, args):
                return None
            args = args[:-1]  # the group's name differs from run to run
        elif zone is Zone.COMPILED or (
            zone is Zone.INTERNAL and not self._is_backward_kernel(call)
        ):
            return None
        recorder = self._recorder
        inputs = recorder.add(recorder.begin(call), INPUT, enumerate(args))
        if kwargs:
            inputs += recorder.add(call, INPUT, kwargs.items(), operator.positions)
        return _Running(call, None if self._is_kernel else self._backward.before(inputs))

    def _is_backward_kernel(self, call: Call) -> bool:
        """Autograd calls these, so their stack ends in its code."""
        return self._is_kernel and call.phase == "backward"

    def _end(self, running: _Running, result: Any, operator: Operator) -> None:
        call, start = running
        if call.communication is not None:
            collectives.wait_for(result)
        is_plain = isinstance(result, tuple) and type(result).__module__ == "torch.return_types"
        outputs = self._recorder.add(
            call, OUTPUT, values.results(tuple(result) if is_plain else result)
        )
        if operator.writes_first:
            self._credit_bases(outputs)
        self._backward.after(call, start, outputs)
        self._recorder.end(call)

    def _credit_bases(self, outputs: list[tuple[str, Any]]) -> None:
        """Writing to a view is the latest thing that happened to its base."""
        if len(outputs) == 1 and (base := outputs[0][1]._base) is not None:
            self._recorder.credit_like(base, outputs[0][1])


_FUNCTION_STACK = (torch.overrides._pop_mode, torch.overrides._push_mode)
_DISPATCH_STACK = (_python_dispatch._pop_mode, _python_dispatch._push_mode)


def _is_autograds(function: object) -> bool:
    """A kernel of backward, or the unpacking of a saved tensor, that a dispatch mode hands on."""
    return function is _DETACH or torch._C._dispatch_tls_is_dispatch_key_excluded(_ABOVE_MODES)


class _FunctionMode(TorchFunctionMode):
    def __init__(self, operators: Operators) -> None:
        super().__init__()
        self._operators = operators

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_foreign = compiler.is_tracing() or compiler.is_intercepting() or _is_autograds(func)
        if is_foreign or not (known := operator_of(func)):
            return func(*args, **kwargs)
        return self._operators.run(known, func, args, kwargs)


class _KernelMode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, operators: Operators) -> None:
        super().__init__()
        self._operators = operators

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch.compile would turn itself off

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (known := operator_of(func)):
            return func(*args, **(kwargs or {}))
        return self._operators.run(known, func, args, kwargs or {})


HANDLER = _FunctionMode.__torch_function__
