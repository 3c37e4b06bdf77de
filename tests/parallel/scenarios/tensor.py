"""Tensor parallelism, by DTensor and by hand."""

from functools import partial

import torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor import parallel as styles

from tests.parallel.models import (
    Decoder,
    FusedAttention,
    SumValue,
    cut_by_hand,
)
from tests.parallel.scenarios.training import mesh, scenario, train


@scenario(1)
def whole_fused(path):
    train(path, Decoder(1, FusedAttention))


def with_dtensors(model, devices):
    plan = dict.fromkeys(("q", "k", "v"), styles.ColwiseParallel()) | {
        "out": styles.RowwiseParallel()
    }
    for layer in model.layers.values():
        styles.parallelize_module(layer.attention, devices, plan)
        styles.parallelize_module(
            layer.mlp, devices, {"up": styles.ColwiseParallel(), "down": styles.RowwiseParallel()}
        )
    return model


@scenario(2, 4)
def dtensor(path):
    train(path, with_dtensors(Decoder(), mesh()))


@scenario(2)
def dtensor_sequence(path):
    gather = partial(styles.PrepareModuleInput, input_layouts=Shard(1))
    scatter = partial(styles.RowwiseParallel, output_layouts=Shard(1))
    plan = {
        "embed": scatter(input_layouts=Replicate()),
        "layers.*.norm?": styles.SequenceParallel(),
        "layers.*.attention": gather(desired_input_layouts=Replicate()),
        "layers.*.attention.[qkv]": styles.ColwiseParallel(),
        "layers.*.attention.out": scatter(),
        "layers.*.mlp.up": styles.ColwiseParallel(input_layouts=Shard(1)),
        "layers.*.mlp.down": scatter(),
        "head": styles.ColwiseParallel(input_layouts=Shard(1), output_layouts=Replicate()),
    }
    train(path, styles.parallelize_module(Decoder(), mesh(), plan))


@scenario(2)
def dtensor_wrong_shard(path):
    model = with_dtensors(Decoder(), mesh())
    if dist.get_rank() == 1:
        first = Decoder().layers["0"].mlp.up.weight.chunk(2)[0]
        model.layers["0"].mlp.up.weight.to_local().detach().copy_(first.detach())
    train(path, model)


@scenario(2, 4)
def by_hand(path):
    train(path, cut_by_hand(Decoder()))


@scenario(2)
def by_hand_fused(path):
    train(path, cut_by_hand(Decoder(1, FusedAttention)))


@scenario(4)
def by_hand_wrong_shard(path):
    model = cut_by_hand(Decoder())
    if dist.get_rank() == 1:
        first = Decoder().layers["0"].mlp.up.weight.chunk(dist.get_world_size())[0]
        model.layers["0"].mlp.up.weight.data.copy_(first.detach())
    train(path, model)


@scenario(2)
def by_hand_swapped_shards(path):
    model = cut_by_hand(Decoder())
    other = Decoder().layers["0"].mlp.up.weight.chunk(2)[1 - dist.get_rank()]
    model.layers["0"].mlp.up.weight.data.copy_(other.detach())
    train(path, model)


@scenario(2)
def by_hand_unreduced(path):
    model = cut_by_hand(Decoder())
    model.layers["0"].mlp.down.reduce = lambda x, _: x
    train(path, model)


@scenario(2)
def by_hand_unreduced_gradient(path):
    model = cut_by_hand(Decoder())
    model.layers["0"].mlp.up.reduce = lambda x, _: x
    train(path, model)


@scenario(1)
def whole_bf16(path):
    train(path, Decoder().bfloat16())


@scenario(2)
def by_hand_bf16(path):
    train(path, cut_by_hand(Decoder().bfloat16()))


@scenario(2)
def by_hand_bf16_scaled(path):
    model = cut_by_hand(Decoder().bfloat16())
    model.layers["0"].mlp.down.reduce = lambda x, group: SumValue.apply(x, group) * 1.03
    train(path, model)
