"""One small decoder, whole and cut up by hand as Megatron cuts it."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

VOCABULARY, WIDTH, HEAD, LAYERS = 40, 16, 4, 4
BATCH, LENGTH = 8, 12


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def project(self, x):
        return self.q(x), self.k(x), self.v(x)

    def attend(self, q, k, v):
        scores = q @ k.transpose(-1, -2) * HEAD**-0.5
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        return scores.masked_fill(future, -torch.inf).softmax(-1) @ v

    def forward(self, x):
        q, k, v = (one.unflatten(-1, (-1, HEAD)).transpose(1, 2) for one in self.project(x))
        return self.out(self.attend(q, k, v).transpose(1, 2).flatten(2))


class FusedAttention(Attention):
    def __init__(self):
        nn.Module.__init__(self)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def project(self, x):
        return self.qkv(x).chunk(3, -1)


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return self.down(F.gelu(self.up(x)))


class Block(nn.Module):
    def __init__(self, attention):
        super().__init__()
        self.norm1, self.attention = attention and nn.LayerNorm(WIDTH), attention and attention()
        self.norm2, self.mlp = nn.LayerNorm(WIDTH), Mlp()

    def forward(self, x):
        x = x + self.attention(self.norm1(x)) if self.attention else x
        return x + self.mlp(self.norm2(x))


class Decoder(nn.Module):
    """A pipeline stage is a decoder with some of its parts taken away."""

    def __init__(self, layers=1, attention=Attention):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleDict({str(n): Block(attention) for n in range(layers)})
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, x):
        x = self.embed(x) if self.embed else x
        for layer in self.layers.values():
            x = layer(x)
        return self.head(x) if self.head else x


def summed(x, group):
    x = x.clone()
    dist.all_reduce(x, group=group)
    return x


def gathered(x, axis, group):
    parts = [torch.empty_like(x.contiguous()) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, x.contiguous(), group)
    return torch.cat(parts, axis)


class SumGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x, group):
        context.group = group
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return summed(gradient, context.group), None


class SumValue(torch.autograd.Function):
    @staticmethod
    def forward(_, x, group):
        return summed(x, group)

    @staticmethod
    def backward(_, gradient):
        return gradient, None


def part_of(whole, axis, group, fused=1):
    """This rank's part of each of the `fused` tensors that the whole is made of."""
    ranks, rank = dist.get_world_size(group), dist.get_rank(group)
    parts = [one.chunk(ranks, axis)[rank] for one in whole.detach().chunk(fused, axis)]
    return nn.Parameter(torch.cat(parts, axis))


class ColumnParallel(nn.Module):
    def __init__(self, whole, group, fused=1):
        super().__init__()
        self.group, self.reduce = group, SumGradient.apply
        self.weight, self.bias = (part_of(one, 0, group, fused) for one in whole.parameters())

    def forward(self, x):
        return F.linear(self.reduce(x, self.group), self.weight, self.bias)


class RowParallel(nn.Module):
    def __init__(self, whole, group):
        super().__init__()
        self.group, self.reduce = group, SumValue.apply
        self.weight, self.bias = part_of(whole.weight, 1, group), whole.bias

    def forward(self, x):
        return self.reduce(F.linear(x, self.weight), self.group) + self.bias


def cut_by_hand(model, group=None):
    for layer in model.layers.values():
        for owner in filter(None, (layer.attention, layer.mlp)):
            *columns, (last, row) = owner.named_children()
            for name, column in columns:
                setattr(owner, name, ColumnParallel(column, group, 3 if name == "qkv" else 1))
            setattr(owner, last, RowParallel(row, group))
    return model
