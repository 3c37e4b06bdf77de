"""What the monitor adds to a training step, and how long a run of 100,000 steps takes to judge."""

import shutil
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks.harness import PROBEBOARD, WORK, measure, print_table
from probeboard.analysis.curves import overview
from probeboard.collector import Monitor
from probeboard.core import capture, history
from probeboard.core.capture import Chunk
from probeboard.readers import find_dump
from probeboard.trace.history import MonitoredDump

FOLDER = WORK / "monitor"
ROUNDS, LONG_STEPS = 40, 100_000
SETTINGS: dict[str, dict[str, Any]] = {
    "Defaults": {},
    "`modules=[]`": {"modules": []},
    "`statistics=True, signs=True`": {"statistics": True, "signs": True},
}


def main() -> None:
    torch.set_num_threads(1)
    shutil.rmtree(FOLDER, ignore_errors=True)
    _print_overhead()
    _print_long_run(_lengthened(FOLDER / "0"))


def _print_overhead() -> None:
    """The settings take turns, so that a change in the machine's pace touches all alike."""
    with ExitStack() as stack:
        monitored = enumerate(SETTINGS.values())
        steps = [
            _trainer(stack, None, {}),
            *(_trainer(stack, FOLDER / str(n), o) for n, o in monitored),
        ]
        rounds = [[step() for step in steps] for _ in range(ROUNDS)][3:]
    rows = [
        (name, f"{statistics.median(times[n] / times[0] for times in rounds) - 1:.1%}")
        for n, name in enumerate(SETTINGS, 1)
    ]
    plain = statistics.median(times[0] for times in rounds)
    print_table(("Monitor", f"Added to a step of {plain * 1000:.0f} ms"), rows)


def _trainer(stack: ExitStack, path: Path | None, options: dict[str, Any]) -> Callable[[], float]:
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 688, "vocab_size": 1000}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=4, num_attention_heads=4, **sizes))
    optimizer, tokens = torch.optim.AdamW(model.parameters(), 1e-4), torch.randint(1000, (4, 128))
    monitor = path and stack.enter_context(Monitor(model, optimizer, path, **options))

    def step() -> float:
        start = time.process_time()
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        if monitor:
            monitor.log(loss=loss)
        return time.process_time() - start

    return step


def _lengthened(folder: Path) -> Path:
    """The last chunk's rows are repeated under new step numbers."""
    path = folder / history.history_file(0)
    with path.open("r+b") as file:
        last = [chunk for chunk in capture.read_chunks(file) if chunk.tag == capture.ROWS][-1]
        count = len(last.fields["steps"])
        for first in range(ROUNDS, LONG_STEPS, count):
            steps = list(range(first, first + count))
            file.write(Chunk(capture.ROWS, {"steps": steps}, last.data).encode())
    return folder


def _print_long_run(folder: Path) -> None:
    health = measure([PROBEBOARD, "health", folder], statuses=(0, 1))
    dump = find_dump(folder)
    assert isinstance(dump, MonitoredDump)
    marks = [time.perf_counter()]
    run = dump.logs[0].read()
    marks.append(time.perf_counter())
    overview.over_steps(run, history.Quantity.GRADIENT, None, run.rows_between(None, None), 200)
    marks.append(time.perf_counter())
    size = (folder / history.history_file(0)).stat().st_size
    print_table(
        (f"{len(run.steps):,} steps, {size / 1e6:,.0f} MB", "Time"),
        [
            ("`probeboard health`", f"{health.seconds:.1f} s"),
            ("Opening it, once for each time that it grows", f"{marks[1] - marks[0]:.2f} s"),
            ("A heatmap of all layers and steps", f"{marks[2] - marks[1]:.2f} s"),
        ],
    )


if __name__ == "__main__":
    main()
