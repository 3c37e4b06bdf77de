"""A mixture of experts: whole, spread over ranks, and behind an all-to-all."""

import torch
import torch.distributed as dist
from torch import nn

from tests.parallel.models import (
    WIDTH,
    Decoder,
    Mlp,
    SumGradient,
    SumValue,
)
from tests.parallel.scenarios.training import plainly, scenario, train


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


class AllToAll(torch.autograd.Function):
    @staticmethod
    def forward(context, x, arriving, leaving):
        context.counts = leaving, arriving
        y = x.new_empty(sum(arriving), WIDTH)
        dist.all_to_all_single(y, x.contiguous(), arriving, leaving)
        return y

    @staticmethod
    def backward(context, gradient):
        return AllToAll.forward(context, gradient, *context.counts), None, None


class DispatchedExperts(Experts):
    """Each rank has tokens of its own, and sends each to the rank that holds its expert."""

    def forward(self, x):
        ranks, held = self.group.size(), len(self.experts)
        weight, choice = self.router(x).softmax(-1).max(-1)
        order = choice.flatten().argsort(stable=True)
        sent = choice.flatten().bincount(minlength=ranks * held)
        dist.all_to_all_single(received := torch.empty_like(sent), sent)
        leaving, arriving = (one.view(ranks, held).sum(1).tolist() for one in (sent, received))
        tokens = AllToAll.apply(x.flatten(0, 1)[order], arriving, leaving)
        owner = torch.arange(held).repeat(ranks).repeat_interleave(received)
        results = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts.values()):
            results[owner == number] = expert(tokens[owner == number])
        y = self.restored(AllToAll.apply(results, leaving, arriving), order)
        return y.view_as(x) * weight[..., None]

    def restored(self, results, order):
        return results[order.argsort()]


def with_experts(kind=Experts):
    model = Decoder()
    model.layers["0"].mlp = kind()
    return model


@scenario(1)
def whole_experts(path):
    train(path, with_experts())


@scenario(2)
def experts(path):
    model = with_experts()
    model.layers["0"].mlp.spread(dist.group.WORLD)
    train(path, model)


def train_dispatching(path, model):
    def passes(model, tokens, labels):
        plainly(model, tokens, labels)
        for name, parameter in model.named_parameters():
            if "experts" not in name:  # whose gradients have come from every rank's tokens
                dist.all_reduce(parameter.grad)
            parameter.grad.div_(dist.get_world_size())

    model.layers["0"].mlp.spread(dist.group.WORLD)
    train(path, model, passes, dist.group.WORLD)


@scenario(2)
def dispatched(path):
    train_dispatching(path, with_experts(DispatchedExperts))


@scenario(2)
def dispatched_wrong_expert(path):
    model = with_experts(DispatchedExperts)
    model.layers["0"].mlp.experts["3"].down.weight.data.mul_(1.1)
    train_dispatching(path, model)


@scenario(2)
def dispatched_out_of_order(path):
    model = with_experts(DispatchedExperts)
    model.layers["0"].mlp.restored = lambda results, order: results[order]
    train_dispatching(path, model)
