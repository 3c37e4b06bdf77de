"""One training step under a probe, and the register of scenarios."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.optim import SGD

from probeboard.collector import Probe
from tests.parallel.models import (
    BATCH,
    LENGTH,
    VOCABULARY,
)

STEPS = 2
SCENARIOS = {}


def scenario(*worlds):
    def register(function):
        SCENARIOS[function.__name__] = function, worlds
        return function

    return register


def loss_of(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def plainly(model, tokens, labels):
    loss_of(model(tokens), labels).backward()


def accumulating(model, tokens, labels):
    for one, its_labels in zip(tokens.chunk(2), labels.chunk(2), strict=True):
        (loss_of(model(one), its_labels) / 2).backward()


def train(
    path,
    model,
    passes=plainly,
    data_group=None,
    *,
    dealt=False,
    positions=None,
    optimizer=SGD,
    steps=1,
):
    optimizer = optimizer(model.parameters(), lr=0.1)
    data = torch.randint(VOCABULARY, (STEPS, 2, BATCH, LENGTH), generator=torch.manual_seed(1))
    if data_group:
        rank, ranks = data_group.rank(), data_group.size()
        data = (data[:, :, rank::ranks] if dealt else data.chunk(ranks, 2)[rank]).contiguous()
    data = data if positions is None else data[..., positions]
    with Probe(model, path, tensors=True, steps=range(steps)) as probe:
        for tokens, labels in data[:steps]:
            with probe.step():
                passes(model, tokens, labels)
                optimizer.step()
            optimizer.zero_grad()


def mesh(*shape):
    return init_device_mesh("cpu", shape or (dist.get_world_size(),))


def grid():
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))


def averaging(model, tokens, labels, *, divide=True, skip=None, passes=plainly, group=None):
    passes(model, tokens, labels)
    for name, parameter in model.named_parameters():
        if name != skip:
            dist.all_reduce(parameter.grad, group=group)
            if divide:
                parameter.grad.div_(dist.get_world_size(group))
