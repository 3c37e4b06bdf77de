"""Records DistributedDataParallel's averaging of gradients, which runs where Python cannot see."""

from __future__ import annotations

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.hooks import RemovableHandle

from probeboard.collector.pytorch.context import Context
from probeboard.collector.recording.calls import BACKWARD, INPUT, OPERATOR, OUTPUT, Call


class Averaging:
    """One all-reduce for each backward pass: each gradient before it, and after."""

    def __init__(self, context: Context, path: str, model: DistributedDataParallel) -> None:
        self._context = context
        self._recorder = context.recorder
        self._path = path
        self._model = model
        self._handles: list[RemovableHandle] = []
        self._call: Call | None = None
        self._sent: dict[str, torch.Tensor] = {}

    def attach(self) -> None:
        for name, parameter in self._model.module.named_parameters():
            if parameter.requires_grad:
                hook = self._context.hook(self._on_accumulated, name)
                self._handles.append(parameter.register_post_accumulate_grad_hook(hook))

    def finish_pass(self) -> None:
        call, self._call = self._call, None
        if call is not None:
            self._recorder.add(call, OUTPUT, [(name, one.grad) for name, one in self._sent.items()])
            self._recorder.end(call)

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _on_accumulated(self, name: str, parameter: torch.Tensor) -> None:
        if not self._model.require_forward_param_sync:  # its forward ran under `no_sync`
            return
        if self._call is None:
            call = Call(OPERATOR, "Distributed.all_reduce", BACKWARD, self._path)
            call.micro_step = self._context.micro_step
            ranks = dist.get_process_group_ranks(self._model.process_group)
            call.communication = {"operation": "all_reduce", "pattern": "all", "group": ranks}
            self._call, self._sent = self._recorder.begin(call), {}
            self._recorder.add(call, INPUT, [("op", "RedOpType.AVG")])
        self._recorder.add(self._call, INPUT, [(name, parameter.grad)])
        self._sent[name] = parameter
