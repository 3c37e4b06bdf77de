"""Small torch models, and ways to look into their captures."""

import numpy as np
import torch
from torch import nn

from probeboard.collector import Probe
from probeboard.readers import find_dump


class Block(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * width)
        self.act = nn.GELU()
        self.down = nn.Linear(2 * width, width)

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x)))) * 0.5


class Net(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.blocks = nn.ModuleList([Block(width), Block(width)])
        self.head = nn.Linear(width, 3)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class Wrap(nn.Module):
    """A module made of a function, which is given the module first, and of named children."""

    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def train(path, change=None, *, count=1, dtype=torch.float32, **options):
    """Capture `count` steps of a seeded `Net`, after `change(model)`."""
    torch.manual_seed(0)
    model, batch = Net().to(dtype), torch.randn(2, 5, 8).to(dtype)
    if change:
        with torch.no_grad():
            change(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with Probe(model, path, **options) as probe:
        for _ in range(count):
            with probe.step():
                model(batch).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
    return path


def capture_of(path, action, model=None, **options):
    """The trace of one step that runs `action()`."""
    with Probe(model, path, **options) as probe, probe.step():
        action()
    return trace_of(path)


def trace_of(path, step=0, rank=0):
    snapshots = find_dump(path).snapshots
    return next(one for one in snapshots if (one.step, one.rank) == (step, rank)).read()


def slot_named(trace, name):
    return next(slot for slot in range(len(trace.slots)) if trace.slot_name(slot) == name)


def tensor_named(trace, name):
    return np.asarray(trace.tensors.load(trace.slots.location[slot_named(trace, name)]))


def calls_with(trace, column):
    """The names of the calls that have a slot with something in that column of objects."""
    filled = getattr(trace.slots, column).astype(bool)
    return {trace.calls.name[call] for call in trace.slots.call[filled]}
