"""What the recording core asks of PyTorch."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Union

import torch
import torch.distributed as dist

from probeboard.collector.pytorch import precision
from probeboard.collector.pytorch.session import Session
from probeboard.collector.pytorch.tensors import TorchReader
from probeboard.collector.recording.recorder import Recorder
from probeboard.collector.run import Process

_Fact = Union[str, Callable[[], object]]  # a function, or a path from `torch` to one or to a value

# By the name that is recorded.
_FACTS: dict[str, _Fact] = {
    "seed.torch": "initial_seed",
    "precision.default_dtype": "get_default_dtype",
    "precision.float32_matmul": precision.float32_matmul_precision,
    "determinism.algorithms": "are_deterministic_algorithms_enabled",
    "system.threads": "get_num_threads",
    "device.cpu": "backends.cpu.get_cpu_capability",
}
_DEVICE_FACTS: dict[str, dict[str, _Fact]] = {
    "cuda": {
        "device.name": "cuda.get_device_name",
        "version.cuda": "version.cuda",
        "version.cudnn": "backends.cudnn.version",
        "determinism.cudnn": "backends.cudnn.deterministic",
        "determinism.cudnn_benchmark": "backends.cudnn.benchmark",
        "precision.conv_tf32": partial(precision.allows_tf32, "conv"),
        "precision.matmul_tf32": partial(precision.allows_tf32, "matmul"),
        "precision.fp16_reduction": "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
        "precision.bf16_reduction": "backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
    },
    "npu": {
        "device.name": "npu.get_device_name",
        "precision.conv_hf32": "npu.conv.allow_hf32",
        "precision.matmul_hf32": "npu.matmul.allow_hf32",
    },
}


class Adapter:
    name = "pytorch"
    model_type: type = torch.nn.Module

    def process(self) -> Process:
        if dist.is_available() and dist.is_initialized():
            return Process(dist.get_rank(), dist.get_world_size(), _agree)
        rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
        if rank.isdecimal() and world_size.isdecimal():
            return Process(int(rank), int(world_size))
        return Process()

    def environment(self, models: Sequence[torch.nn.Module]) -> dict[str, object]:
        devices = sorted({one.device.type for model in models for one in model.parameters()})
        paths = dict(_FACTS)
        for device in devices:
            paths.update(_DEVICE_FACTS.get(device, {}))
        facts = {name: _fact(torch, path) for name, path in paths.items()}
        facts["device.type"] = ", ".join(devices) or None
        if "npu" in devices:
            vendor = sys.modules.get("torch_npu")
            facts["precision.inf_nan_mode"] = _fact(vendor, "npu.utils.is_support_inf_nan")
        if dist.is_available() and dist.is_initialized():
            facts["distributed.backend"] = dist.get_backend()
            facts["distributed.world_size"] = dist.get_world_size()
        return facts

    def reader(self) -> TorchReader:
        return TorchReader()

    def session(self, models: Sequence[torch.nn.Module], recorder: Recorder) -> Session:
        return Session(models, recorder)


def _agree(key: str, proposal: str) -> str:
    """Through the store, since a collective of ours would hang a rank that runs no probe."""
    restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store = dist.distributed_c10d._get_default_store()
    return store.compare_set(f"{key}/{restart}", "", proposal).decode()


def _fact(root: object, path: _Fact) -> Any:
    try:
        found = path if callable(path) else reduce(getattr, path.split("."), root)
        return found() if callable(found) else found
    except (AttributeError, AssertionError, RuntimeError):  # not in this release or this build
        return None
