"""Records operators: as the script calls them, or as the dispatcher runs them.

Level `op` wraps MindSpore's functions, methods and primitives, and keeps only the outermost call.
A dispatch mode would miss indexing and `cat`, and sees its results before autograd does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial, wraps
from typing import Any

import mindspore as ms

from probeboard.collector.mindspore import naming
from probeboard.collector.mindspore.backward import Backward
from probeboard.collector.mindspore.context import Context
from probeboard.collector.mindspore.running import Inputs, Running
from probeboard.collector.patches import Patches
from probeboard.collector.recording.calls import OPERATOR, OPTIMIZER, Call
from probeboard.collector.recording.context import Zone

_CLIPPING = ("Functional.clip_by_global_norm", "Functional.clip_by_norm")


class Operators:
    def __init__(self, context: Context, backward: Backward) -> None:
        self._context = context
        self._backward = backward
        self._is_kernel = context.recorder.options.level == "kernel"

    def wrap_all(self, patches: Patches) -> None:
        for owner, attribute, name in naming.functions():
            patches.wrap(owner, attribute, partial(self._recording, name))
        for kind in naming.primitive_classes():
            patches.wrap(kind, "__call__", self._recording_primitive)

    def kernel_mode(self) -> Any:
        operators = self

        class KernelMode(ms.MsDispatchMode):  # type: ignore[misc]
            def __ms_dispatch__(self, kernel: Any, args: Any, kwargs: Any = None) -> Any:
                if args and isinstance(args[0], ms.ops.Primitive):  # then its name and arguments
                    inputs = _primitive_inputs(args[0], args[2], {})
                else:
                    inputs = list(enumerate(args))
                return operators.run_primitive(kernel.name, inputs, partial(kernel, *args))

        return KernelMode()

    def run(self, name: str, inputs: Inputs, compute: Callable[[], Any]) -> Any:
        context, thread = self._context, self._context.thread
        if not context.sees_operators:
            return compute()
        running = context.observe(self._begin, name, inputs)
        thread.hides_operators = True
        try:
            return compute() if running is None else running.run(compute)
        finally:
            thread.hides_operators = False

    def run_primitive(self, name: str, inputs: Inputs, compute: Callable[[], Any]) -> Any:
        """Primitives also do sums on shapes and other plain numbers, which are left out."""
        if naming.is_operator(name) and any(_holds_tensor(value) for _, value in inputs):
            return self.run(f"Primitive.{name}", inputs, compute)
        return compute()

    def _recording(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        skipped = int(name.startswith("Primitive."))  # its `self` is no argument

        @wraps(function, updated=())
        def recorded(*args: Any, **kwargs: Any) -> Any:
            inputs = [*enumerate(args[skipped:]), *kwargs.items()]
            return self.run(name, inputs, partial(function, *args, **kwargs))

        return recorded

    def _recording_primitive(self, call: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(call, updated=())
        def recorded(primitive: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not self._context.sees_operators:
                return call(primitive, *args, **kwargs)
            inputs = _primitive_inputs(primitive, args, kwargs)
            compute = partial(call, primitive, *args, **kwargs)
            return self.run_primitive(primitive.name, inputs, compute)

        return recorded

    def _begin(self, name: str, inputs: Inputs) -> Running | None:
        call = Call(OPERATOR, name)
        zone = self._context.situate(call)
        if zone is Zone.INTERNAL and not (self._is_kernel or name.startswith("Jit.")):
            return None
        if name in _CLIPPING:
            call.phase = OPTIMIZER
        return Running(self._context, None if self._is_kernel else self._backward, call, inputs)


def _primitive_inputs(
    primitive: Any, args: Iterable[Any], kwargs: Mapping[str, Any]
) -> list[tuple[object, object]]:
    """What it was made with counts too, such as an epsilon."""
    return [*enumerate(args), *kwargs.items(), *getattr(primitive, "init_attrs", {}).items()]


def _holds_tensor(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_holds_tensor, value))
    return isinstance(value, ms.Tensor)
