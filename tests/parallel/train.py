"""Trains one decoder in many layouts, healthy and not. Run it with a folder, and any names.

Each scenario leaves a capture with saved tensors, named after it and its number of ranks.
"""

import os
import sys
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor import parallel as styles
from torch.nn.parallel import DistributedDataParallel

from probeboard.collector import Probe
from tests.parallel.models import (
    LAYERS,
    VOCABULARY,
    WIDTH,
    Decoder,
    Experts,
    FusedAttention,
    cut_by_hand,
)

BATCH, LENGTH, STEPS = 8, 12, 2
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


def train(path, model, passes=plainly, data_group=None, *, dealt=False, steps=1):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    data = torch.randint(VOCABULARY, (STEPS, 2, BATCH, LENGTH), generator=torch.manual_seed(1))
    if data_group:
        rank, ranks = data_group.rank(), data_group.size()
        data = (data[:, :, rank::ranks] if dealt else data.chunk(ranks, 2)[rank]).contiguous()
    with Probe(model, path, tensors=True) as probe:
        for tokens, labels in data[:steps]:
            with probe.step():
                passes(model, tokens, labels)
                optimizer.step()
            optimizer.zero_grad()


def mesh(*shape):
    return init_device_mesh("cpu", shape or (dist.get_world_size(),))


def grid():
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))


def with_experts():
    model = Decoder(1)
    model.layers["0"].mlp = Experts()
    return model


@scenario(1)
def whole(path):
    train(path, Decoder(), steps=STEPS)


@scenario(1)
def whole_fused(path):
    train(path, Decoder(1, FusedAttention))


@scenario(1)
def whole_experts(path):
    train(path, with_experts())


@scenario(1)
def whole_deep(path):
    train(path, Decoder(LAYERS))


@scenario(1)
def whole_deep_in_micro_steps(path):
    train(path, Decoder(LAYERS), accumulating)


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
        first = Decoder().layers["1"].mlp.up.weight.chunk(2)[0]
        model.layers["1"].mlp.up.weight.to_local().detach().copy_(first.detach())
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
        first = Decoder().layers["1"].mlp.up.weight.chunk(dist.get_world_size())[0]
        model.layers["1"].mlp.up.weight.data.copy_(first.detach())
    train(path, model)


@scenario(2)
def by_hand_swapped_shards(path):
    model = cut_by_hand(Decoder())
    other = Decoder().layers["1"].mlp.up.weight.chunk(2)[1 - dist.get_rank()]
    model.layers["1"].mlp.up.weight.data.copy_(other.detach())
    train(path, model)


@scenario(2)
def by_hand_unreduced(path):
    model = cut_by_hand(Decoder())
    model.layers["1"].mlp.down.reduce = lambda x, _: x
    train(path, model)


@scenario(2)
def by_hand_unreduced_gradient(path):
    model = cut_by_hand(Decoder())
    model.layers["1"].mlp.up.reduce = lambda x, _: x
    train(path, model)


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
        model.module.layers["1"].norm2.eps = 0.5
    train(path, model, data_group=dist.group.WORLD)


@scenario(4)
def ddp_wrong_replica(path):
    model = DistributedDataParallel(Decoder())
    if dist.get_rank() == 2:
        model.module.layers["1"].mlp.up.weight.data.mul_(1.01)
    train(path, model, data_group=dist.group.WORLD)


def averaging(model, tokens, labels, *, divide=True, skip=None, passes=plainly, group=None):
    passes(model, tokens, labels)
    for name, parameter in model.named_parameters():
        if name != skip:
            dist.all_reduce(parameter.grad, group=group)
            if divide:
                parameter.grad.div_(dist.get_world_size(group))


@scenario(2)
def averaged(path):
    train(path, Decoder(), averaging, dist.group.WORLD)


@scenario(2, 4)
def summed(path):
    train(path, Decoder(), partial(averaging, divide=False), dist.group.WORLD)


@scenario(2)
def averaged_but_one(path):
    train(path, Decoder(), partial(averaging, skip="layers.1.norm1.weight"), dist.group.WORLD)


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


@scenario(2)
def experts(path):
    model = with_experts()
    model.layers["0"].mlp.spread(dist.group.WORLD)
    train(path, model)


def stage_of(stage, stages, renumber):
    model, held = Decoder(LAYERS), LAYERS // stages
    layers = list(model.layers.items())[stage * held : (stage + 1) * held]
    model.layers = nn.ModuleDict(
        {str(n) if renumber else name: layer for n, (name, layer) in enumerate(layers)}
    )
    model.embed = model.embed if stage == 0 else None
    model.head = model.head if stage == stages - 1 else None
    return model


def piping(model, tokens, labels, peers):
    """Every forward pass, and then every backward pass. Stages go round the ranks."""
    chunks = model if isinstance(model, nn.ModuleList) else [model]
    place = peers.index(dist.get_rank())
    before, after = peers[place - 1], peers[(place + 1) % len(peers)]
    passes = []
    for one, its_labels in zip(tokens.chunk(2), labels.chunk(2), strict=True):
        for chunk in chunks:
            x = one if chunk.embed else received(len(one), before).requires_grad_()
            y = loss_of(chunk(x), its_labels) / 2 if chunk.head else chunk(x)
            if not chunk.head:
                dist.send(y.detach(), after)
            passes.append((chunk, x, y))
    for micro_step in range(2):
        for chunk, x, y in reversed(passes[micro_step * len(chunks) :][: len(chunks)]):
            y.backward(None if chunk.head else received(len(y), after))
            if not chunk.embed:
                dist.send(x.grad, before)


def received(rows, peer):
    x = torch.empty(rows, LENGTH, WIDTH)
    dist.recv(x, peer)
    return x


def train_stages(path, model):
    train(path, model, partial(piping, peers=list(range(dist.get_world_size()))))


@scenario(4)
def pipeline(path):
    train_stages(path, stage_of(dist.get_rank(), dist.get_world_size(), renumber=False))


@scenario(2)
def pipeline_renumbered(path):
    train_stages(path, stage_of(dist.get_rank(), 2, renumber=True))


@scenario(2)
def pipeline_backwards(path):
    model = stage_of(1 - dist.get_rank(), 2, renumber=True)
    train(path, model, partial(piping, peers=[1, 0]))


@scenario(2)
def pipeline_interleaved(path):
    stages = [stage_of(dist.get_rank() + 2 * turn, 4, renumber=True) for turn in range(2)]
    train_stages(path, nn.ModuleList(stages))


@scenario(4)
def pipeline_wrong_stage(path):
    model = stage_of(dist.get_rank(), 4, renumber=True)
    if dist.get_rank() == 2:
        model.layers["0"].norm2.eps = 0.5
    train_stages(path, model)


@scenario(4)
def pipeline_by_hand(path):
    outer, inner = grid().get_all_groups()
    model = cut_by_hand(stage_of(outer.rank(), 2, renumber=True), inner)
    train(path, model, partial(piping, peers=dist.get_process_group_ranks(outer)))


@scenario(2)
def pipeline_of_torch(path):
    rank = dist.get_rank()
    model = stage_of(rank, 2, renumber=False)
    schedule = Schedule1F1B(PipelineStage(model, rank, 2, torch.device("cpu")), 4, loss_of)
    train(path, model, lambda _, x, y: schedule.step(target=y) if rank else schedule.step(x))


def main(rank, folder, world, names):
    torch.set_num_threads(1)
    if world > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = f"file://{folder}/store{os.getppid()}-{world}"
        dist.init_process_group("gloo", store, rank=rank, world_size=world)
    for name, (run, worlds) in SCENARIOS.items():
        if world in worlds and (name in names or not names):
            run(folder / f"{name}-{world}")
    if world > 1:
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    for size in (1, 2, 4):
        arguments = Path(sys.argv[1]), size, sys.argv[2:]
        torch.multiprocessing.start_processes(main, arguments, size, start_method="fork")
