"""A training job that may share a folder, resume, or die. Its arguments are `main`'s, as JSON."""

import json
import multiprocessing
import os
import signal
import sys
from contextlib import ExitStack

import torch

from probeboard.collector import Monitor, OpCheck, Probe


def end(how):
    if how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "raises":
        raise EOFError("the loader died")
    sys.exit(int(how))


def main(folder, kinds, first=0, last=4, ending=None, closes=True, nan_at=None, **options):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    makers = {
        "probe": lambda: Probe(model, folder, tensors=True, **options),
        "checks": lambda: OpCheck(folder, save="all"),
        "monitor": lambda: Monitor(model, optimizer, folder, first_step=first, export="csv"),
    }
    made = {}
    with ExitStack() as stack:
        for step in range(last):
            if step == first:  # the earlier steps stand in for a checkpoint
                made = {kind: makers[kind]() for kind in kinds}
                for one in made.values():
                    (stack if closes else ExitStack()).enter_context(one)
            with made["probe"].step() if "probe" in made else ExitStack():
                optimizer.zero_grad()
                scale = torch.nan if step == nan_at else 1.0
                (model(torch.randn(8, 4)) * scale - 1).square().mean().backward()
                optimizer.step()
        if ending:
            end(ending)


if __name__ == "__main__":
    arguments = json.loads(sys.argv[1])
    if arguments.pop("forked", False):
        worker = multiprocessing.get_context("fork").Process(target=main, kwargs=arguments)
        worker.start()
        worker.join()
    else:
        main(**arguments)
