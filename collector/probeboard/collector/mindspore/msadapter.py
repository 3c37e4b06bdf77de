"""MSAdapter (`mindtorch`), which gives torch's names to MindSpore's cells and tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import mindspore as ms

from probeboard.collector.mindspore import adapter
from probeboard.collector.mindspore.session import Session
from probeboard.collector.mindspore.tensors import MindSporeReader
from probeboard.collector.patches import Patches
from probeboard.collector.recording.recorder import Recorder

_is_routed = False


class Adapter(adapter.Adapter):
    """It serves plain cells too."""

    def reader(self) -> MindSporeReader:
        return _Reader()

    def session(self, models: Sequence[ms.nn.Cell], recorder: Recorder) -> Session:
        route_calls()
        return super().session(models, recorder)


class _Reader(MindSporeReader):
    """Its tensors are *stubs*, as are operators' results in the MindSpore that it needs."""

    def __init__(self) -> None:
        super().__init__()
        stubs = sys.modules.get("mindspore.common._stub_tensor")
        self.tensor_types = (ms.Tensor, getattr(stubs, "StubTensor", ms.Tensor))


def route_calls() -> None:
    """Its `Module` replaces `Cell.__call__`. Send each call through that, where our hooks are."""
    global _is_routed
    if _is_routed or "mindtorch.torch" not in sys.modules:
        return
    _is_routed = True
    module_type = sys.modules["mindtorch.torch.nn"].Module
    own_call, patches = module_type.__call__, Patches()

    def choosing(plain_call: Callable[..., Any]) -> Callable[..., Any]:
        def call(cell: Any, /, *args: Any, **kwargs: Any) -> Any:
            chosen = own_call if isinstance(cell, module_type) else plain_call
            return chosen(cell, *args, **kwargs)

        return call

    def through_cell(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        return ms.nn.Cell.__call__(module, *args, **kwargs)

    patches.wrap(ms.nn.Cell, "__call__", choosing)
    patches.wrap(module_type, "__call__", lambda _: through_cell)
