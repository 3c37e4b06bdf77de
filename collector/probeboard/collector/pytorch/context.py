"""What the hooks of one session share: the recorder, the modules, and where each thread is."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple, TypeVar

import torch

from probeboard.collector.pytorch import compiler, zones
from probeboard.collector.pytorch.zones import Zone
from probeboard.collector.recording.calls import BACKWARD, OPTIMIZER, Call
from probeboard.collector.recording.recorder import Recorder
from probeboard.collector.recording.stacks import Stacks

_Result = TypeVar("_Result")
_DisableTorchFunction = torch._C.DisableTorchFunction
_DisableTorchDispatch = torch._C._DisableTorchDispatch


class OpenModule(NamedTuple):
    call: Call
    module: torch.nn.Module
    frame: FrameType  # ours, which runs it


class Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[OpenModule] = []  # outermost first
        self.is_observing = False
        self.hides_operators = False  # within a module that must not see our mode
        self.is_updating = False  # within an optimizer's step


class Context:
    def __init__(self, models: Sequence[torch.nn.Module], recorder: Recorder) -> None:
        self.recorder = recorder
        self.thread = Thread()
        self.is_live = True
        self.micro_step = 0
        self.differentiating: list[Call] = []  # the backward calls that have begun and not ended
        self.modules: dict[int, tuple[str, torch.nn.Module]] = {}  # by id: the path, the module
        for number, model in enumerate(models):
            self.add_modules(str(number) if len(models) > 1 else "", model)
        self._pid = os.getpid()
        self._stacks = Stacks(
            lambda row: recorder.rows.add("stacks", row), self._classify, zones.is_plumbing
        )

    def add_modules(self, prefix: str, model: torch.nn.Module) -> None:
        for path, module in model.named_modules(prefix=prefix):
            self.modules.setdefault(id(module), (path, module))

    def observe(self, action: Callable[..., _Result], *args: Any) -> _Result | None:
        """Run recording code, unseen by any mode. A forked data loader's worker records nothing."""
        thread = self.thread
        if thread.is_observing or not self.is_live or os.getpid() != self._pid:
            return None
        thread.is_observing = True
        try:
            with _DisableTorchFunction(), _DisableTorchDispatch():
                return self.recorder.observe(action, *args)
        finally:
            thread.is_observing = False

    def hook(self, action: Callable[..., object], *bound: Any) -> Callable[..., None]:
        """`action` as a hook. It returns None, so torch never replaces a value with its result."""

        def hook(*args: Any) -> None:
            if not compiler.is_tracing():
                self.observe(action, *bound, *args)

        return hook

    def situate(self, call: Call) -> Zone:
        """Fill in what follows from where the calling thread is: parent, stack and phase."""
        opened = self.thread.open
        parent = call.parent = opened[-1].call if opened else None
        outer = (opened[-1].call.stack, opened[-1].frame) if opened else ()
        call.stack, zone = self._stacks.here(*outer)
        call.micro_step = self.micro_step
        if is_in_backward():
            call.recomputed = torch.is_grad_enabled() or bool(parent and parent.recomputed)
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

    def _classify(self, frames: list[FrameType]) -> Zone:
        zone = zones.zone_of(frames)
        if zone is Zone.COMPILED:
            self.recorder.notices.warn(compiler.UNSEEN)
            return zone
        for frame in frames:
            if frame.f_code.co_name == "forward" and not is_in_backward():
                self._check_was_called(frame.f_locals.get("self"))
        return zone

    def _check_was_called(self, owner: object) -> None:
        known = self.modules.get(id(owner))
        if known and not any(one.module is owner for one in self.thread.open):
            self.recorder.notices.warn(
                f"{known[0] or 'The model'}: its forward was called directly, so it has no "
                "record of its own. Call the module itself."
            )


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1
