"""One small decoder, whole and cut up by hand as Megatron cuts it."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

VOCABULARY, WIDTH, HEAD, LAYERS = 40, 16, 4, 4


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def project(self, x):
        return self.q(x), self.k(x), self.v(x)

    def forward(self, x):
        q, k, v = (one.unflatten(-1, (-1, HEAD)).transpose(1, 2) for one in self.project(x))
        scores = q @ k.transpose(-1, -2) * HEAD**-0.5
        future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        mixed = scores.masked_fill(future, -torch.inf).softmax(-1) @ v
        return self.out(mixed.transpose(1, 2).flatten(2))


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
        self.norm1, self.attention = nn.LayerNorm(WIDTH), attention()
        self.norm2, self.mlp = nn.LayerNorm(WIDTH), Mlp()

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Decoder(nn.Module):
    """A pipeline stage is a decoder with some of its parts taken away."""

    def __init__(self, layers=2, attention=Attention):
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
        for owner in (layer.attention, layer.mlp):
            *columns, (last, row) = owner.named_children()
            for name, column in columns:
                setattr(owner, name, ColumnParallel(column, group, 3 if name == "qkv" else 1))
            setattr(owner, last, RowParallel(row, group))
    return model


class Experts(nn.Module):
    """Each token goes to one expert. With a group, each rank holds only its share of them."""

    def __init__(self, count=4):
        super().__init__()
        self.router = nn.Linear(WIDTH, count)
        self.experts = nn.ModuleDict({str(n): Mlp() for n in range(count)})
        self.first, self.group = 0, None

    def spread(self, group):
        held = len(self.experts) // dist.get_world_size(group)
        self.first, self.group = held * dist.get_rank(group), group
        experts = list(self.experts.values())[self.first : self.first + held]
        self.experts = nn.ModuleDict({str(n): one for n, one in enumerate(experts)})

    def forward(self, x):
        weight, choice = self.router(x).softmax(-1).max(-1)
        x = SumGradient.apply(x, self.group) if self.group else x
        y = torch.zeros_like(x)
        for number, expert in enumerate(self.experts.values(), self.first):
            chosen = choice == number
            y[chosen] = expert(x[chosen])
        return (SumValue.apply(y, self.group) if self.group else y) * weight[..., None]
