"""The time and the bytes that a default capture adds to a step, beside msprobe's statistics/mix.

Each tool runs in a process of its own, on one thread, since msprobe patches torch for good.
"""

import importlib
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks.harness import msprobe_program, print_table
from probeboard.collector import Probe

STEPS = 20
BATCHES = {256: (4, 128), 32: (2, 16)}  # by hidden size

Step = Callable[[], AbstractContextManager[None]]
Tool = Callable[[torch.nn.Module, Path], Step]


class Cost(NamedTuple):
    seconds: float  # of the fastest step
    bytes: float  # for each step


def plain(model: torch.nn.Module, folder: Path) -> Step:
    return nullcontext


def probe(model: torch.nn.Module, folder: Path) -> Step:
    return Probe(model, folder).step


def idle_probe(model: torch.nn.Module, folder: Path) -> Step:
    return Probe(model, folder, steps=[STEPS]).step


def msprobe(model: torch.nn.Module, folder: Path, task: str = "statistics") -> Step:
    sys.path += map(str, msprobe_program("python").parents[1].glob("lib/*/site-packages"))
    debugger = importlib.import_module("msprobe.pytorch").PrecisionDebugger(
        task=task, level="mix", dump_path=str(folder)
    )

    @contextmanager
    def step() -> Iterator[None]:
        debugger.start(model)
        yield
        debugger.stop()
        debugger.step()

    return step


def msprobe_tensors(model: torch.nn.Module, folder: Path) -> Step:
    return msprobe(model, folder, "tensor")


def train(tool: Tool, hidden: int, steps: int) -> Cost:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=4 * hidden,
        hidden_size=hidden,
        intermediate_size=hidden * 11 // 4,
        num_hidden_layers=4,
        num_attention_heads=4,
    )
    model, tokens = LlamaForCausalLM(config), torch.randint(4 * hidden, BATCHES[hidden])
    optimizer = torch.optim.AdamW(model.parameters())
    with TemporaryDirectory() as folder:
        step, times = tool(model, Path(folder)), []
        for _ in range(steps):
            started = time.perf_counter()
            with step():
                model(tokens, labels=tokens).loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            times.append(time.perf_counter() - started)
        size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    return Cost(min(times), size / steps)


def _silence() -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def measure(tool: Tool, hidden: int, steps: int = STEPS) -> Cost:
    with multiprocessing.get_context("fork").Pool(1, _silence) as pool:
        return pool.apply(train, (tool, hidden, steps))


def main() -> None:
    rows = []
    for hidden in BATCHES:
        base, idle, ours, theirs = (
            measure(tool, hidden) for tool in (plain, idle_probe, probe, msprobe)
        )
        added = (ours.seconds - base.seconds) / (theirs.seconds - base.seconds)
        dumped = measure(msprobe_tensors, hidden, steps=1).bytes
        rows.append(
            (
                hidden,
                f"{base.seconds * 1000:.1f} ms",
                f"{theirs.seconds / base.seconds:.2f}×",
                f"{ours.seconds / base.seconds:.2f}×",
                f"1/{1 / added:.1f}",
                f"{idle.seconds / base.seconds - 1:+.1%}",
                f"{ours.bytes / 1000:,.0f} kB, 1/{dumped / ours.bytes:,.0f}",
            )
        )
    print_table(
        (
            *("Hidden size", "Plain step", "msprobe", "Probeboard", "Added time, of msprobe's"),
            *("Unrecorded step", "Bytes a step, of msprobe's tensor dump"),
        ),
        rows,
    )
