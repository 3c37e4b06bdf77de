"""A vocabulary that is padded and then cut, as Megatron does it."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from tests.parallel.models import (
    VOCABULARY,
    WIDTH,
    ColumnParallel,
    Decoder,
    SumValue,
    gathered,
    part_of,
)
from tests.parallel.scenarios.training import loss_of, scenario, train


class VocabularyParallel(nn.Module):
    """The table is padded at its end, so that it divides among the ranks."""

    def __init__(self, whole, rows):
        super().__init__()
        padded = torch.cat([whole.weight, torch.randn(rows - VOCABULARY, WIDTH)])
        self.weight = part_of(padded, 0, None)
        self.first = dist.get_rank() * len(self.weight)

    def forward(self, tokens):
        own = tokens - self.first
        foreign = (own < 0) | (own >= len(self.weight))
        found = F.embedding(own.masked_fill(foreign, 0), self.weight)
        return SumValue.apply(found.masked_fill(foreign[..., None], 0), None)


class GatherColumns(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return gathered(x, -1, None)

    @staticmethod
    def backward(_, gradient):
        return gradient.chunk(dist.get_world_size(), -1)[dist.get_rank()]


def with_padded_vocabulary(model, rows=48):
    """It gives logits for the padding too, which the loss has to leave out."""
    head = nn.Linear(WIDTH, rows)
    head.weight.data[:VOCABULARY], head.bias.data[:VOCABULARY] = model.head.weight, model.head.bias
    model.embed, model.head = VocabularyParallel(model.embed, rows), ColumnParallel(head, None)
    return model


def without_padding(model, tokens, labels):
    loss_of(GatherColumns.apply(model(tokens))[..., :VOCABULARY], labels).backward()


@scenario(2)
def padded(path):
    train(path, with_padded_vocabulary(Decoder()), without_padding)


def with_logits_apart(model, tokens, labels):
    """The cross entropy of logits that no rank has all of."""
    logits = model(tokens)
    words = torch.arange(logits.shape[-1]) + model.embed.first
    logits = logits.masked_fill(words >= VOCABULARY, -1e9)
    total = SumValue.apply(logits.exp().sum(-1), None)
    right = SumValue.apply((logits * (words == labels[..., None])).sum(-1), None)
    (total.log() - right).mean().backward()


@scenario(2)
def padded_twofold(path):
    """Each shard has the shape of the whole."""
    train(path, with_padded_vocabulary(Decoder(), 2 * VOCABULARY), with_logits_apart)


@scenario(2)
def padded_in_the_loss(path):
    model = with_padded_vocabulary(Decoder())
    train(path, model, lambda _, x, y: loss_of(GatherColumns.apply(model(x)), y).backward())


@scenario(2)
def padded_wrong_shard(path):
    """The head's rows are dealt out before they are padded."""
    model = with_padded_vocabulary(Decoder())
    rows = Decoder().head.weight.chunk(2)[dist.get_rank()]
    model.head.weight.data[: len(rows)] = rows
    train(path, model, without_padding)
