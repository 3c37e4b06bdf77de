"""Trains one decoder in many layouts, healthy and not. Run it with a folder, and any names.

Each scenario leaves a capture with saved tensors, named after it and its number of ranks.
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from tests.parallel.scenarios import buffers, context, data, experts, pipeline, tensor, vocabulary  # noqa: F401
from tests.parallel.scenarios.training import SCENARIOS


def main(rank, folder, world, names):
    torch.set_num_threads(1)
    if world > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = f"file://{folder}/store{os.getppid()}-{world}"
        dist.init_process_group("gloo", store, rank=rank, world_size=world)
    for name, (run, worlds) in SCENARIOS.items():
        if world in worlds and (name in names or not names):
            run(folder / f"{name}-{world}")
    if world > 1:
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    for size in (1, 2, 4):
        arguments = Path(sys.argv[1]), size, sys.argv[2:]
        torch.multiprocessing.start_processes(main, arguments, size, start_method="fork")
