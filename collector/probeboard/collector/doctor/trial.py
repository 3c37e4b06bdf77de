"""The small transformer that the doctor trains, and how its captures are judged."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from probeboard.collector.probe import Probe
from probeboard.core import capture

FAULTY_MODULE = "blocks.1.up"

_WIDTH, _HEADS, _WORDS, _BATCH = 128, 4, 256, (2, 48)
_FAULT = 1.02
_TOLERANCE = 2e-3  # of the plain comparison: far above float32's rounding, and far below the fault
_PLAIN_NORM = capture.SUMMARY_COLUMNS.index("plain_norm")


class _Block(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_WIDTH)
        self.qkv = nn.Linear(_WIDTH, 3 * _WIDTH, bias=False)
        self.up = nn.Linear(_WIDTH, 2 * _WIDTH)
        self.down = nn.Linear(2 * _WIDTH, _WIDTH)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        heads = self.qkv(self.norm(x)).unflatten(-1, (3, _HEADS, -1))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        scores = (query @ key.mT * query.shape[-1] ** -0.5).masked_fill(mask, -torch.inf)
        x = x + (scores.softmax(-1) @ value).transpose(1, 2).flatten(2)
        result: Tensor = x + self.dropout(self.down(F.silu(self.up(x))))
        return result


class _Transformer(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(_WORDS, _WIDTH)
        self.blocks = nn.ModuleList([_Block(dropout), _Block(dropout)])
        self.head = nn.Linear(_WIDTH, _WORDS)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        x = self.embedding(ids)
        for block in self.blocks:
            x = block(x, mask)
        return F.cross_entropy(self.head(x).flatten(0, 1), ids.roll(-1, 1).flatten())


class Training:
    """From the same weights, tokens and random state each time."""

    def __init__(self, device: torch.device, dropout: float = 0) -> None:
        torch.manual_seed(0)
        self.model = _Transformer(dropout).to(device)
        self._optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1, momentum=0.9)
        mask = torch.ones(_BATCH[1], _BATCH[1], dtype=torch.bool).triu(1)
        self.batch = torch.randint(_WORDS, _BATCH).to(device), mask.to(device)

    def plant_fault(self) -> None:
        module = self.model.get_submodule(FAULTY_MODULE)
        sound = module.forward
        module.forward = lambda x: sound(x) * _FAULT

    def step(self, probe: Probe | None = None) -> Tensor:
        """Returns the loss."""
        with probe.step() if probe else nullcontext():
            self.model.zero_grad()
            loss: Tensor = self.model(*self.batch)
            loss.backward()
            self._optimizer.step()
        return loss.detach()

    def record(self, folder: Path) -> Path:
        with Probe(self.model, folder, level="module") as probe:
            self.step(probe)
        return folder


class Finding(NamedTuple):
    is_clean: bool
    module: str | None  # at fault
    evidence: str


def judge(target: Path, golden: Path) -> Finding:
    """By `probeboard compare`, or where only the collector is installed, by the sketches alone."""
    if find_spec("probeboard.library") is None:
        return _first_departure(target, golden)
    result = import_module("probeboard").compare(target, golden)
    module = result.suspects[0].module if result.suspects else None
    is_clean = result.verdict in ("identical", "noise")
    return Finding(is_clean, module, f"compare says {result.verdict.value}")


def _first_departure(target: Path, golden: Path) -> Finding:
    ours, theirs = ({one.name: one for one in results_in(run)} for run in (target, golden))
    if not theirs or ours.keys() != theirs.keys():
        return Finding(False, None, "the two captures hold other values")
    worst = 0.0
    for name, result in ours.items():
        error = float(np.linalg.norm(result.sketch - theirs[name].sketch)) / theirs[name].norm
        if not error <= _TOLERANCE:
            return Finding(False, result.module, f"{name} is off by {error:.1%}")
        worst = max(worst, error)
    return Finding(True, None, f"no result is off by more than {worst:.1e}")


class Result(NamedTuple):
    name: str
    module: str | None
    norm: float
    sketch: NDArray[np.float32]


def results_in(folder: Path) -> Iterator[Result]:
    """The summarised tensors that the calls of a capture's first step gave, as they came."""
    lists, (slots, summaries, sketches, _) = read_step(folder)
    for call, form, value, _ in slots.tolist():
        row, fields = lists["calls"][call], lists["forms"][form]
        if (fields["role"], fields["kind"]) == ("output", "tensor") and value != capture.NONE:
            norm = summaries[value, _PLAIN_NORM]
            yield Result(row[0] + fields["suffix"], row[4], norm, sketches[value])


def read_step(folder: Path) -> tuple[dict[str, list[Any]], capture.Tables]:
    lists: dict[str, list[Any]] = defaultdict(list)
    with min(folder.rglob(capture.CALLS_FILE)).open("rb") as file:
        chunks = list(capture.read_chunks(file))
    if chunks[-1].tag != capture.END:
        raise RuntimeError("the capture was left unfinished")
    chunks = [chunk for chunk in chunks if chunk.tag == capture.ROWS]
    for chunk in chunks:
        for name in ("calls", "forms", "warnings"):
            lists[name] += chunk.fields.get(name, ())
    if gaps := [warning["text"] for warning in lists["warnings"] if warning["gap"]]:
        raise RuntimeError(gaps[0])
    return lists, capture.Tables(*map(np.concatenate, zip(*map(capture.Tables.of, chunks))))
