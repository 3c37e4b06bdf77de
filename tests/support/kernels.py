"""Small models, and kernels that go wrong underneath an operator check."""

from contextlib import contextmanager, nullcontext

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.planted.architectures import ARCHITECTURES
from probeboard.collector import OpCheck
from probeboard.readers import find_dump
from tests.support.cli import result_of


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.block = nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu", batch_first=True)
        self.drop = nn.Dropout(0.1)
        self.head = nn.Linear(32, 50)

    def forward(self, tokens):
        return self.head(self.drop(self.block(self.embed(tokens))))


def training(name="transformer", dtype=torch.float32, steps=1, autocast=False):
    """A function that trains a fresh model, and returns it."""
    torch.manual_seed(0)
    if name == "transformer":
        model, tokens = Transformer(), torch.randint(50, (2, 16))

        def loss(_):
            return F.cross_entropy(model(tokens).flatten(0, 1), tokens.roll(1).flatten())
    else:
        model, loss = ARCHITECTURES[name](0)
    model.to(torch.float32 if autocast else dtype)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, eps=1e-4, foreach=name != "conv")

    def train():
        for step in range(steps):
            with torch.autocast("cpu", dtype) if autocast else nullcontext():
                value = loss(step)
            value.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        return model

    return train


class Broken(TorchDispatchMode):
    """Passes one operator's result through `spoil(result, *args)`."""

    def __init__(self, operator, spoil):
        super().__init__()
        self._operator, self._spoil = operator, spoil

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if str(func.overloadpacket) != self._operator:
            return result
        return self._spoil(result, *args)


@contextmanager
def replaced_kernel(name, kernel):
    """Another CPU kernel in the dispatcher itself, where no mode can see past it."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(name, kernel, "CPU")
        yield


def scaled(factor, output=0):
    def spoil(result, *_):
        (result[output] if isinstance(result, tuple) else result).mul_(factor)
        return result

    return spoil


def one_element(result, *_):
    first = result[0] if isinstance(result, tuple) else result
    first[(0,) * first.dim()] += first.abs().mean() / 2
    return result


def narrow_product(_, left, right):
    total = left.new_zeros(left.shape[0], right.shape[1])
    for column, row in zip(left.T, right, strict=True):
        total += column[:, None] * row
    return total


def checked(folder, work, broken=None, **options):
    """What `probeboard ops` says of the work."""
    with broken or nullcontext(), OpCheck(folder, **options):
        work()
    return result_of("ops", folder)


def checks_in(folder):
    return [check for snapshot in find_dump(folder).snapshots for check in snapshot.read().checks]


def group(result, operator):
    return next(one for one in result["operators"] if one["operator"] == operator)


def named(result):
    return [suspect["call"] for suspect in result["suspects"]]
