"""Run as a script: two gloo ranks train through every case, into the folder that is given."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.fsdp import fully_shard
from torch.multiprocessing import start_processes
from torch.nn.parallel import DistributedDataParallel

from tests.monitor.runs import Decoder, at, train


def replicated():
    return DistributedDataParallel(Decoder())


def sharded():
    model = Decoder()
    for block in model.blocks:
        fully_shard(block)
    return fully_shard(model)


def scale_output(factor):
    def fault(model):
        layer = getattr(model, "module", model).blocks[1].up
        layer.register_forward_hook(lambda _, __, output: output * factor)

    return fault


def nudge_weight(model):
    model.module.blocks[0].down.weight.data.mul_(1.01)


CASES = {
    "ddp": (replicated, None),
    "ddp-nan": (replicated, at(9, scale_output(float("nan")))),
    "ddp-drift": (replicated, at(9, nudge_weight)),
    "ddp-odd": (replicated, at(0, scale_output(5))),
    "fsdp": (sharded, None),
    "fsdp-nan": (sharded, at(9, scale_output(float("nan")))),
}


def work(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    for name, (make, plant) in CASES.items():
        train(folder / name, model=make(), seed=rank, steps=14, plant=plant if rank else None)
    dcp.save({"model": sharded().state_dict()}, checkpoint_id=folder / "checkpoint")
    dist.destroy_process_group()


if __name__ == "__main__":
    start_processes(work, (Path(sys.argv[1]),), nprocs=2, start_method="fork")
