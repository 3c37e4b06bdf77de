"""MindSpore's answers to what a session's context asks."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TypeVar

import mindspore as ms

from probeboard.collector.mindspore.internals import executor, is_tracing, native
from probeboard.collector.recording import context
from probeboard.collector.recording.context import Zone
from probeboard.collector.recording.recorder import Recorder

_Result = TypeVar("_Result")
_without_modes = getattr(native, "_DisableMsDispatchMode", nullcontext)


def _under_mindspore(*paths: str) -> tuple[str, ...]:
    return tuple(str(Path(ms.__file__).parent / path) for path in paths)


_PLUMBING = _under_mindspore("nn/cell.py", "ops/composite/base.py", "graph/api.py", "common/api.py")
_RELAYS = _under_mindspore("ops/function")
_GRADIENT_TOOLS = _under_mindspore("amp.py", "nn/wrap/grad_reducer.py")
_BOOKKEEPING = _PLUMBING + _under_mindspore(
    "common/generator.py", "common/initializer.py", "common/parameter.py", "common/recompute.py"
)


class Context(context.Context):
    forward_method = "construct"

    def __init__(self, models: Sequence[ms.nn.Cell], recorder: Recorder) -> None:
        super().__init__(models, recorder)
        self.passes = 0  # backward passes that are running; recomputation runs one within another
        self.opens_graph = False  # the cell that is about to run will itself switch gradients on
        self.regions = 0  # compiled regions that are running
        self._stepping_thread = threading.get_ident()

    @property
    def sees_operators(self) -> bool:
        """Wrappers serve every thread, but a dataset's workers are no part of the step."""
        thread = self.thread
        if thread.hides_operators or thread.is_updating or self.is_compiled:
            return False
        return bool(thread.open) or threading.get_ident() == self._stepping_thread

    @property
    def is_compiled(self) -> bool:
        return self.regions > 0 or is_tracing() is not None

    def is_in_backward(self) -> bool:
        return self.passes > 0

    def is_grad_enabled(self) -> bool:
        return bool(executor.requires_grad() or (self.opens_graph and executor.enable_grad()))

    def needs_gradient(self, tensor: Any) -> bool:
        return bool(getattr(tensor, "_requires_grad", True))

    def _named_modules(self, model: Any, prefix: str) -> Iterable[tuple[str, Any]]:
        return model.cells_and_names(name_prefix=prefix)  # type: ignore[no-any-return]

    def _observe_unseen(self, action: Callable[..., _Result], *args: Any) -> _Result | None:
        with _without_modes():
            return self.recorder.observe(action, *args)

    def _is_plumbing(self, code: CodeType) -> bool:
        return code.co_filename in _PLUMBING

    def _zone_of(self, frames: list[FrameType]) -> Zone:
        codes = [frame.f_code for frame in frames]
        if any(code.co_filename in _GRADIENT_TOOLS and code.co_name != "scale" for code in codes):
            return Zone.OPTIMIZER
        caller = next((c.co_filename for c in codes if not c.co_filename.startswith(_RELAYS)), "")
        return Zone.INTERNAL if caller in _BOOKKEEPING else Zone.MODEL
