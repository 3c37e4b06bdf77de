"""Attention over a sequence that is split across ranks."""

from functools import partial

import torch
import torch.distributed as dist

from tests.parallel.models import (
    HEAD,
    LENGTH,
    Attention,
    Decoder,
    gathered,
    summed,
)
from tests.parallel.scenarios.training import averaging, grid, scenario, train


def positions_of(rank, ranks, *, zigzag):
    halves = torch.arange(LENGTH).tensor_split(2 * ranks)
    own = (rank, 2 * ranks - 1 - rank) if zigzag else (2 * rank, 2 * rank + 1)
    return torch.cat([halves[one] for one in own])


class GatherSequence(torch.autograd.Function):
    @staticmethod
    def forward(context, x, group):
        context.group = group
        return gathered(x, 2, group)

    @staticmethod
    def backward(context, gradient):
        group = context.group
        return summed(gradient.contiguous(), group).chunk(group.size(), 2)[group.rank()], None


def passed_on(x, group, step):
    """Give `x` to the rank that many places on, and take what comes."""
    rank, ranks = group.rank(), group.size()
    sending = dist.isend(x.contiguous(), group=group, group_dst=(rank + step) % ranks)
    dist.recv(y := x.new_empty(x.shape), group=group, group_src=(rank - step) % ranks)
    sending.wait()
    return y


class PassOn(torch.autograd.Function):
    @staticmethod
    def forward(context, x, group):
        context.group = group
        return passed_on(x, group, 1)

    @staticmethod
    def backward(context, gradient):
        return passed_on(gradient, context.group, -1), None


class GatheringAttention(Attention):
    def __init__(self, group, *, zigzag=False):
        super().__init__()
        self.group, ranks = group, group.size()
        self.places = [positions_of(rank, ranks, zigzag=zigzag) for rank in range(ranks)]
        self.own = self.places[group.rank()]

    def attend(self, q, k, v):
        k, v = (GatherSequence.apply(one, self.group) for one in (k, v))
        scores = q @ k.transpose(-1, -2) * HEAD**-0.5
        future = self.own[:, None] < torch.cat(self.places)
        return scores.masked_fill(future, -torch.inf).softmax(-1) @ v


class RingAttention(GatheringAttention):
    """Keys and values go round the ranks, and the softmax is put together block by block."""

    def attend(self, q, k, v):
        blocks, mixed, total = torch.stack([k, v]), 0, None
        for turn in range(self.group.size()):
            blocks = PassOn.apply(blocks, self.group) if turn else blocks
            scores = q @ blocks[0].transpose(-1, -2) * HEAD**-0.5
            future = self.own[:, None] < self.places[self.group.rank() - turn]
            scores = scores.masked_fill(future, -1e9)
            part = scores.logsumexp(-1, keepdim=True)
            earlier, total = total, part if total is None else torch.logaddexp(total, part)
            mixed = mixed * (earlier - total).exp() if turn else 0
            mixed = mixed + scores.softmax(-1) @ blocks[1] * (part - total).exp()
        return mixed


def train_in_context(path, model, data_group=None):
    attention = model.layers["0"].attention
    positions = attention.places[attention.group.rank()]
    train(path, model, averaging, data_group, positions=positions)


@scenario(2)
def context_gathered(path):
    train_in_context(path, Decoder(1, partial(GatheringAttention, dist.group.WORLD, zigzag=True)))


@scenario(4)
def context_ring(path):
    train_in_context(path, Decoder(1, partial(RingAttention, dist.group.WORLD, zigzag=True)))


@scenario(4)
def context_and_data(path):
    outer, inner = grid().get_all_groups()
    train_in_context(path, Decoder(1, partial(RingAttention, inner, zigzag=True)), outer)


@scenario(2)
def context_gathered_wrong_mask(path):
    """Each rank masks as though it held the start of the sequence."""
    model = Decoder(1, partial(GatheringAttention, dist.group.WORLD))
    model.layers["0"].attention.own = torch.arange(LENGTH // 2)
    train_in_context(path, model)


@scenario(2)
def context_ring_wrong_mask(path):
    model = Decoder(1, partial(RingAttention, dist.group.WORLD, zigzag=True))
    if dist.get_rank() == 1:
        model.layers["0"].attention.own = torch.arange(LENGTH // 2)
    train_in_context(path, model)
