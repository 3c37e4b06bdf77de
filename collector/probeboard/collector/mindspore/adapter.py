"""What the recording core asks of MindSpore."""

from __future__ import annotations

import os
from collections.abc import Sequence

import mindspore as ms
from mindspore import communication

from probeboard.collector.mindspore.session import Session
from probeboard.collector.mindspore.tensors import MindSporeReader
from probeboard.collector.recording.recorder import Recorder
from probeboard.collector.run import Process


class Adapter:
    name = "mindspore"
    model_type: type = ms.nn.Cell

    def process(self) -> Process:
        if communication.GlobalComm.INITED:
            return Process(communication.get_rank(), communication.get_group_size())
        rank, world_size = os.environ.get("RANK_ID", ""), os.environ.get("RANK_SIZE", "")
        if rank.isdecimal() and world_size.isdecimal():
            return Process(int(rank), int(world_size))
        return Process()

    def environment(self, models: Sequence[ms.nn.Cell]) -> dict[str, object]:
        device = ms.get_context("device_target").lower()
        facts = {
            "seed.mindspore": ms.get_seed(),
            "device.type": {"ascend": "npu", "gpu": "cuda"}.get(device, device),
            "determinism.algorithms": ms.get_context("deterministic") == "ON",
            "system.mode": "graph" if ms.get_context("mode") == ms.GRAPH_MODE else "pynative",
        }
        if communication.GlobalComm.INITED:
            facts["distributed.backend"] = communication.GlobalComm.BACKEND
            facts["distributed.world_size"] = communication.get_group_size()
        return facts

    def reader(self) -> MindSporeReader:
        return MindSporeReader()

    def session(self, models: Sequence[ms.nn.Cell], recorder: Recorder) -> Session:
        return Session(models, recorder)
