"""What the hooks of one session share: the recorder, the modules, and where each thread is."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from types import CodeType, FrameType
from typing import Any, ClassVar, NamedTuple, TypeVar
from weakref import WeakSet

from probeboard.collector.recording.calls import BACKWARD, FORWARD, OPTIMIZER, Call
from probeboard.collector.recording.recorder import Recorder
from probeboard.collector.recording.stacks import Stacks
from probeboard.core.warnings import Notice

_Result = TypeVar("_Result")


class Zone(Enum):
    """Whose work an operator is."""

    MODEL = "model"
    OPTIMIZER = "optimizer"  # clipping and unscaling gradients
    INTERNAL = "internal"  # the framework's own bookkeeping, which differs from device to device
    COMPILED = "compiled"


class OpenModule(NamedTuple):
    call: Call
    module: Any
    frame: FrameType  # ours, which runs it


class Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[OpenModule] = []  # outermost first
        self.is_observing = False
        self.hides_operators = False  # within a call whose insides are not recorded
        self.is_updating = False  # within an optimizer's step


class Context(ABC):
    forward_method: ClassVar[str]

    def __init__(self, models: Sequence[Any], recorder: Recorder) -> None:
        self.recorder = recorder
        self.thread = Thread()
        self.is_live = True
        self.micro_step = 0
        self.differentiating: list[Call] = []  # the backward calls that have begun and not ended
        self.modules: dict[int, tuple[str, Any]] = {}  # by id: the path, the module
        for number, model in enumerate(models):
            self.add_modules(str(number) if len(models) > 1 else "", model)
        inner = {
            id(module)
            for model in models
            for _, module in self._named_modules(model, "")
            if module is not model
        }
        self._roots = self.modules.keys() - inner
        self._root_calls: Counter[int] = Counter()
        self._was_called = False
        _contexts.add(self)
        self._stacks = Stacks(
            lambda row: recorder.rows.add("stacks", row), self._classify, self._is_plumbing
        )

    def add_modules(self, prefix: str, model: Any) -> None:
        for path, module in self._named_modules(model, prefix):
            self.modules.setdefault(id(module), (path, module))

    def observe(self, action: Callable[..., _Result], *args: Any) -> _Result | None:
        """Run recording code, unseen by any mode."""
        thread = self.thread
        if thread.is_observing or not self.is_live:
            return None
        thread.is_observing = True
        try:
            return self._observe_unseen(action, *args)
        finally:
            thread.is_observing = False

    def hook(self, action: Callable[..., object], *bound: Any) -> Callable[..., None]:
        """`action` as a hook. It returns None, so that no value is replaced with its result."""

        def hook(*args: Any) -> None:
            self.observe(action, *bound, *args)

        return hook

    def situate(self, call: Call) -> Zone:
        """Fill in what follows from where the calling thread is: parent, stack and phase."""
        opened = self.thread.open
        parent = call.parent = opened[-1].call if opened else None
        outer = (opened[-1].call.stack, opened[-1].frame) if opened else ()
        call.stack, zone = self._stacks.here(*outer)
        call.micro_step = self.micro_step
        if self.is_in_backward():
            call.recomputed = self.is_grad_enabled() or bool(parent and parent.recomputed)
            if not call.recomputed:
                call.phase = BACKWARD
            if parent is None and self.differentiating:
                parent = call.parent = self.differentiating[-1]
                call.micro_step = parent.micro_step
        elif zone is Zone.OPTIMIZER or self.thread.is_updating:
            call.phase = OPTIMIZER
        if call.module is None:
            call.module = parent.module if parent else "" if self.modules else None
        return zone

    def count_call(self, call: Call, module: object) -> None:
        """A model's nth call in a step begins micro step n."""
        self._was_called = True
        if id(module) in self._roots and call.phase == FORWARD and not call.recomputed:
            call.micro_step = self.micro_step = self._root_calls[id(module)]
            self._root_calls[id(module)] += 1

    def check_a_module_was_called(self) -> None:
        if self.modules and not self._was_called:
            self.recorder.notices.warn(Notice.MODEL_NOT_CALLED())

    @abstractmethod
    def is_in_backward(self) -> bool: ...

    @abstractmethod
    def is_grad_enabled(self) -> bool: ...

    @abstractmethod
    def needs_gradient(self, tensor: Any) -> bool: ...

    @abstractmethod
    def _named_modules(self, model: Any, prefix: str) -> Iterable[tuple[str, Any]]: ...

    @abstractmethod
    def _observe_unseen(self, action: Callable[..., _Result], *args: Any) -> _Result | None:
        """`Recorder.observe`, with every mode turned off."""

    @abstractmethod
    def _is_plumbing(self, code: CodeType) -> bool:
        """Whether a frame of this code would only clutter a stack."""

    @abstractmethod
    def _zone_of(self, frames: list[FrameType]) -> Zone:
        """`frames` run from the innermost outwards, as far as the enclosing module's call."""

    def _classify(self, frames: list[FrameType]) -> Zone:
        zone = self._zone_of(frames)
        if zone is not Zone.COMPILED and not self.is_in_backward():
            for frame in frames:
                if frame.f_code.co_name == self.forward_method:
                    self._check_was_called(frame.f_locals.get("self"))
        return zone

    def _check_was_called(self, owner: object) -> None:
        known = self.modules.get(id(owner))
        if known and not any(one.module is owner for one in self.thread.open):
            self.recorder.notices.warn(
                Notice.FORWARD_CALLED(module=known[0] or "The model", method=self.forward_method)
            )


def _silence_all() -> None:
    """A forked data loader's worker records nothing."""
    for context in _contexts:
        context.is_live = False


_contexts: WeakSet[Context] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_silence_all)
