"""Runs a file's trainings on gloo ranks, in a process of their own, since stacks patch torch."""

import datetime
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def captures_of(module, folder):
    """Run every training of `tests.stacks.<module>`. Each leaves a folder named after it."""
    command = [sys.executable, "-m", f"tests.stacks.{module}", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


def run_all(trainings):
    """`trainings` gives `(ranks, function)` by name. The arguments are a folder and any names."""
    folder, *names = sys.argv[1:]
    for name in names or trainings:
        count, train = trainings[name]
        meeting = Path(folder, f".{name}.{os.getpid()}").absolute()
        ranks = [
            multiprocessing.get_context("fork").Process(
                target=_as_rank, args=(rank, count, meeting, train, Path(folder, name))
            )
            for rank in range(count)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
        assert not any(process.exitcode for process in ranks), f"a rank of {name} failed"


def _as_rank(rank, count, meeting, train, path):
    import torch.distributed as dist

    os.environ.update(
        dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_SIZE", "LOCAL_WORLD_SIZE"), str(count)),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="0",
        GLOO_SOCKET_IFNAME="lo",
    )
    dist.init_process_group("gloo", meeting.as_uri(), datetime.timedelta(seconds=120), count, rank)
    train(path)
    dist.barrier()
