"""A model that is deep enough for noise to build up, and faults to plant in it."""

import torch
from torch import nn

from probeboard.collector import Probe
from tests.support.captures import Block, Net

BATCH = torch.randn(2, 12, 32, generator=torch.Generator().manual_seed(0))


def deep_net(dtype=torch.float32, count=8):
    torch.manual_seed(0)
    model = Net(32)
    model.blocks, model.head = nn.ModuleList(Block(32) for _ in range(count)), nn.Linear(32, 16)
    for block in model.blocks:
        block.down.weight.data.mul_(6)
    return model.to(dtype)


def step_of(model):
    loss = model(BATCH.to(next(model.parameters()).dtype)).float().square().mean()
    loss.backward()
    return loss.item()


def add_noise(module, size):
    """A random error of this relative size in the module's result."""

    def hook(module, inputs, output):
        noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
        scale = size * output.detach().float().norm() / noise.norm()
        return output + (scale * noise).to(output.dtype)

    return module.register_forward_hook(hook)


def record(path, model, run, **options):
    with Probe(model, path, **options) as probe, probe.step():
        return run(model)
