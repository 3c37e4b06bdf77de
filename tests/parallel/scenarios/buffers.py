"""Optimizers that hold only a part of the weights: FSDP1 and ZeRO."""

from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector
from torch.optim import SGD

from tests.parallel.models import (
    Block,
    Decoder,
)
from tests.parallel.scenarios.training import plainly, scenario, train


def with_flat_parameters(model, **options):
    policy = ModuleWrapPolicy([Block])
    cpu = torch.device("cpu")
    return FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=cpu, **options)


@scenario(2)
def flat(path):
    train(path, with_flat_parameters(Decoder()), data_group=dist.group.WORLD)


@scenario(2)
def flat_views(path):
    model = with_flat_parameters(Decoder(), use_orig_params=True)
    train(path, model, data_group=dist.group.WORLD)


@scenario(2)
def flat_summed(path):
    def summing(_, gradient, shard):
        dist.reduce_scatter_single(shard, gradient)

    model = with_flat_parameters(Decoder())
    model.register_comm_hook(None, summing)
    train(path, model, data_group=dist.group.WORLD)


@scenario(2)
def flat_wrong_weight(path):
    model = Decoder()
    model.layers["0"].mlp.up.weight.data.mul_(1.1)
    train(path, with_flat_parameters(model), data_group=dist.group.WORLD)


def train_one_buffer(path, divisor):
    """As ZeRO does: the optimizer has this rank's part of all the weights, laid end to end."""
    model = Decoder()
    own = nn.Parameter(parameters_to_vector(model.parameters()).detach().chunk(2)[dist.get_rank()])
    own.grad = torch.empty_like(own)

    def passes(model, tokens, labels):
        plainly(model, tokens, labels)
        gradients = parameters_to_vector(one.grad for one in model.parameters())
        dist.reduce_scatter_single(own.grad, gradients / divisor)

    train(path, model, passes, dist.group.WORLD, optimizer=lambda _, lr: SGD([own], lr))


@scenario(2)
def one_buffer(path):
    train_one_buffer(path, 2)


@scenario(2)
def one_buffer_summed(path):
    train_one_buffer(path, 1)


@scenario(2)
def zero(path):
    optimizer = partial(ZeroRedundancyOptimizer, optimizer_class=SGD)
    model = DistributedDataParallel(Decoder())
    train(path, model, data_group=dist.group.WORLD, optimizer=optimizer)
