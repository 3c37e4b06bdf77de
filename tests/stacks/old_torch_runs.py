"""Trains one transformer under the oldest torch and Python. It may import only the collector."""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from probeboard.collector import Monitor, OpCheck, Probe, seed_all

WIDTH, HEADS = 32, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.act = nn.LayerNorm(WIDTH), nn.GELU()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        heads = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        return x + self.out(self.act(mixed.transpose(1, 2).flatten(2)))


class Model(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.reentrant = reentrant
        self.embed, self.head = nn.Embedding(50, WIDTH), nn.Linear(WIDTH, 50)
        self.blocks = nn.ModuleList([Block(), Block()])

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            is_plain = self.reentrant is None
            x = block(x) if is_plain else checkpoint(block, x, use_reentrant=self.reentrant)
        return F.cross_entropy(self.head(x).flatten(0, 1), ids.flatten())


def training(is_faulty=False, **options):
    seed_all(0)
    model, ids = Model(**options), torch.randint(50, (4, 12))
    if is_faulty:
        model.blocks[1].act = nn.SiLU()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)

    def step():
        optimizer.zero_grad()
        model(ids).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return model, optimizer, step


def capture(path, level="op", **options):
    model, _, step = training(**options)
    with Probe(model, path, level=level) as probe:
        for _ in range(2):
            with probe.step():
                step()


def main(folder):
    capture(folder / "plain")
    capture(folder / "kernels", level="kernel")
    capture(folder / "kernels_again", level="kernel")
    for name, reentrant in (("reentrant", True), ("checkpointed", False)):
        capture(folder / name, reentrant=reentrant)
        capture(folder / f"{name}_silu", reentrant=reentrant, is_faulty=True)
    model, optimizer, step = training()
    with Monitor(model, optimizer, folder / "monitored"):
        for _ in range(12):
            step()
    *_, step = training()
    with OpCheck(folder / "operators"):
        step()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
