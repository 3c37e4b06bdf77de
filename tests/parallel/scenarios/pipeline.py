"""Pipelines, by hand and by torch."""

from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

from tests.parallel.models import (
    LAYERS,
    LENGTH,
    WIDTH,
    Decoder,
    cut_by_hand,
)
from tests.parallel.scenarios.training import accumulating, grid, loss_of, scenario, train


@scenario(1)
def whole_deep(path):
    train(path, deep())


@scenario(1)
def whole_deep_in_micro_steps(path):
    train(path, deep(), accumulating)


def deep():
    return Decoder(LAYERS, attention=None)


def stage_of(stage, stages, renumber):
    model, held = deep(), LAYERS // stages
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


def tied(model):
    if model.head:
        model.head.weight = model.embed.weight if model.embed else Decoder(0).embed.weight
    return model


@scenario(1)
def whole_tied(path):
    train(path, tied(deep()))


def train_tied_stages(path, *, reduced=True):
    def passes(model, tokens, labels):
        piping(model, tokens, labels, [0, 1])
        if reduced:
            dist.all_reduce((model.embed or model.head).weight.grad)

    train(path, tied(stage_of(dist.get_rank(), 2, renumber=True)), passes)


@scenario(2)
def pipeline_tied(path):
    train_tied_stages(path)


@scenario(2)
def pipeline_tied_unreduced(path):
    train_tied_stages(path, reduced=False)
