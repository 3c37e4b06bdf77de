"""Data parallelism: DDP, FSDP2, and gradients averaged by hand."""

from functools import partial

import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from tests.parallel.models import (
    LENGTH,
    VOCABULARY,
    Decoder,
    cut_by_hand,
)
from tests.parallel.scenarios.tensor import with_dtensors
from tests.parallel.scenarios.training import STEPS, averaging, grid, loss_of, mesh, scenario, train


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


def in_halves(model, tokens, labels):
    """Each rank's two micro batches are padded with a token of their own, by other amounts."""
    for padding, one, its_labels in zip(
        (2, 3 + dist.get_rank()), tokens.chunk(2), labels.chunk(2), strict=True
    ):
        logits = model(F.pad(one, (0, padding), value=VOCABULARY - 1))
        (loss_of(logits[:, :LENGTH], its_labels) / 2).backward()


@scenario(2)
def ddp_padded(path):
    model = DistributedDataParallel(Decoder())
    train(path, model, in_halves, dist.group.WORLD, dealt=True)


@scenario(2)
def ddp_padded_wrong_rank(path):
    model = DistributedDataParallel(Decoder())
    model.module.layers["0"].mlp.up.register_forward_hook(
        lambda _, x, y: y * (1 + dist.get_rank() / 100)
    )
    train(path, model, in_halves, dist.group.WORLD, dealt=True)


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
