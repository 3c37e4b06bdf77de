"""How much `OpCheck` slows a training step on the CPU, where the references also run."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks.harness import print_table
from probeboard.collector import OpCheck

STEPS = 3
MODELS = {  # by name: the hidden size, the batch's shape and the dtype
    "hidden 256, fp32": (256, (4, 128), torch.float32),
    "hidden 32, fp32": (32, (2, 16), torch.float32),
    "hidden 32, bf16": (32, (2, 16), torch.bfloat16),
}
SETTINGS: dict[str, dict[str, Any]] = {
    "Every call": {},
    "`workers=1`": {"workers": 1},
    "`samples=1`, first step": {"samples": 1},
    "`samples=1`, later steps": {"samples": 1},
}


def training(hidden: int, batch: tuple[int, int], dtype: torch.dtype) -> Callable[[], None]:
    torch.manual_seed(0)
    sizes = {"hidden_size": hidden, "intermediate_size": 3 * hidden, "vocab_size": 1000}
    config = LlamaConfig(num_hidden_layers=4, num_attention_heads=4, use_cache=False, **sizes)
    model, tokens = LlamaForCausalLM(config).to(dtype), torch.randint(1000, batch)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    def step() -> None:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def seconds(step: Callable[[], None], options: dict[str, Any] | None, untimed: int = 0) -> float:
    """Of one step, until its report is written."""
    with TemporaryDirectory() as folder:
        with nullcontext() if options is None else OpCheck(Path(folder), **options):
            for _ in range(untimed):
                step()
            start = time.perf_counter()
            step()
        return time.perf_counter() - start


def main() -> None:
    torch.set_num_threads(1)
    columns = []
    for model in MODELS.values():
        step = training(*model)
        plain = min(seconds(step, None) for _ in range(3 * STEPS))
        checked = [
            min(seconds(step, options, name.endswith("later steps")) for _ in range(STEPS))
            for name, options in SETTINGS.items()
        ]
        columns.append([f"{plain * 1000:,.0f} ms", *(f"{one / plain:.1f}×" for one in checked)])
    print_table(("", *MODELS), zip(["Plain step", *SETTINGS], *columns, strict=True))
