"""PyTorch's answers to what a session's context asks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import Any, TypeVar

import torch

from probeboard.collector.pytorch import compiler, zones
from probeboard.collector.recording import context
from probeboard.collector.recording.context import Zone

_Result = TypeVar("_Result")
_DisableTorchFunction = torch._C.DisableTorchFunction
_DisableTorchDispatch = torch._C._DisableTorchDispatch


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


class Context(context.Context):
    forward_method = "forward"

    def hook(self, action: Callable[..., object], *bound: Any) -> Callable[..., None]:
        def hook(*args: Any) -> None:
            if not compiler.is_tracing():
                self.observe(action, *bound, *args)

        return hook

    def is_in_backward(self) -> bool:
        return is_in_backward()

    def is_grad_enabled(self) -> bool:
        return torch.is_grad_enabled()

    def needs_gradient(self, tensor: torch.Tensor) -> bool:
        return tensor.requires_grad

    def _named_modules(self, model: torch.nn.Module, prefix: str) -> Iterable[tuple[str, Any]]:
        named: Iterable[tuple[str, Any]] = model.named_modules(prefix=prefix)
        return named

    def _observe_unseen(self, action: Callable[..., _Result], *args: Any) -> _Result | None:
        with _DisableTorchFunction(), _DisableTorchDispatch():
            return self.recorder.observe(action, *args)

    def _is_plumbing(self, code: CodeType) -> bool:
        return zones.is_plumbing(code)

    def _zone_of(self, frames: list[FrameType]) -> Zone:
        zone = zones.zone_of(frames)
        if zone is Zone.COMPILED:
            self.recorder.notices.warn(compiler.unseen(self.recorder.options))
        return zone
