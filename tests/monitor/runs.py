"""Small real training runs, with a place to plant a fault."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from probeboard.collector import Monitor
from tests.support.cli import result_of

VOCABULARY = 48


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x):
        h = self.norm(x)
        mixed = F.scaled_dot_product_attention(
            self.query(h), self.key(h), self.value(h), is_causal=True
        )
        return x + mixed + self.down(F.gelu(self.up(h)))


class Decoder(nn.Module):
    def __init__(self, width=16, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.embed = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(2))
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def loss_of(model, generator, size=4):
    """The task is to count, from anywhere, with some noise."""
    tokens = (
        torch.randint(VOCABULARY, (size, 1), generator=generator) + torch.arange(9)
    ) % VOCABULARY
    noise = torch.randint(VOCABULARY, tokens.shape, generator=generator)
    tokens = torch.where(torch.rand(tokens.shape, generator=generator) < 0.1, noise, tokens)
    return F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1).float(), tokens[:, 1:].flatten())


def warm_up_and_decay(steps):
    return lambda step: min(step / 10, (1 + math.cos(math.pi * step / max(steps, 50))) / 2)


def train(path, *, model=None, optimizer=None, steps=36, seed=0, plant=None, clip=1.0, **options):
    """`plant(step, model, optimizer)` is called before each step. No path means no monitor."""
    model = model or Decoder(seed=seed)
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), 5e-3, foreach=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, warm_up_and_decay(steps))
    generator = torch.Generator().manual_seed(seed)
    monitor = path and Monitor(model, optimizer, path, **options)
    for step in range(steps):
        if plant:
            plant(step, model, optimizer)
        model.zero_grad()
        loss = loss_of(model, generator)
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip, foreach=True)
        optimizer.step()
        schedule.step()
        if monitor:
            monitor.log(loss=loss)
    if monitor:
        monitor.close()
    return model


def at(when, action):
    def plant(step, model, optimizer):
        if step == when:
            action(model)

    return plant


def first_suspect(*command):
    result = result_of(*command)
    assert result["suspects"], result
    return result["suspects"][0]


def site(suspect):
    return suspect["step"], suspect["rank"], suspect["module"]
