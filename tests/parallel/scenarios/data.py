"""Data parallelism: DDP, FSDP2, and gradients averaged by hand."""

from functools import partial

import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from tests.parallel.models import (
    Decoder,
    cut_by_hand,
)
from tests.parallel.scenarios.tensor import with_dtensors
from tests.parallel.scenarios.training import STEPS, averaging, grid, mesh, scenario, train


@scenario(1)
def whole(path):
    train(path, Decoder(), steps=STEPS)


@scenario(2, 4)
def ddp(path):
    train(path, DistributedDataParallel(Decoder()), data_group=dist.group.WORLD)


@scenario(2)
def ddp_dealt(path):
    """Row by row, as `DistributedSampler` deals."""
    model = DistributedDataParallel(Decoder())
    train(path, model, data_group=dist.group.WORLD, dealt=True, steps=STEPS)


@scenario(2)
def ddp_on_one_batch(path):
    train(path, DistributedDataParallel(Decoder()))


@scenario(4)
def ddp_wrong_rank(path):
    model = DistributedDataParallel(Decoder())
    if dist.get_rank() == 2:
        model.module.layers["0"].norm2.eps = 0.5
    train(path, model, data_group=dist.group.WORLD)


@scenario(4)
def ddp_wrong_replica(path):
    model = DistributedDataParallel(Decoder())
    if dist.get_rank() == 2:
        model.module.layers["0"].mlp.up.weight.data.mul_(1.01)
    train(path, model, data_group=dist.group.WORLD)


@scenario(2)
def averaged(path):
    train(path, Decoder(), averaging, dist.group.WORLD)


@scenario(2, 4)
def summed(path):
    train(path, Decoder(), partial(averaging, divide=False), dist.group.WORLD)


@scenario(2)
def averaged_but_one(path):
    train(path, Decoder(), partial(averaging, skip="layers.0.norm1.weight"), dist.group.WORLD)


def with_fsdp(model, devices):
    for module in (*model.layers.values(), model):
        fully_shard(module, mesh=devices)
    return model


@scenario(2, 4)
def fsdp(path):
    train(path, with_fsdp(Decoder(), mesh()), data_group=dist.group.WORLD)


@scenario(4)
def fsdp_of_dtensors(path):
    devices = grid()
    model = with_fsdp(with_dtensors(Decoder(), devices["inner"]), devices["outer"])
    train(path, model, data_group=devices["outer"].get_group())


@scenario(4)
def ddp_by_hand(path):
    outer, inner = grid().get_all_groups()
    model = DistributedDataParallel(cut_by_hand(Decoder(), inner), process_group=outer)
    train(path, model, data_group=outer)
