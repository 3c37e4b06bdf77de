"""What the monitor adds to a training step, and how long a run of 100,000 steps takes to judge."""

import shutil
import statistics
import time
from collections import defaultdict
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
ROUNDS, STEPS, LONG_STEPS = 8, 10, 100_000
SETTINGS: dict[str, dict[str, Any]] = {
    "Defaults": {},
    '`modules="*"`': {"modules": "*"},
}


def main() -> None:
    torch.set_num_threads(1)
    _print_overhead()
    _print_long_run(_lengthened(FOLDER / "0"))


def _print_overhead() -> None:
    """The settings take turns on one model, so that the machine's pace touches all alike."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 688, "vocab_size": 1000}
    model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=4, num_attention_heads=4, **sizes))
    optimizer, tokens = torch.optim.AdamW(model.parameters(), 1e-4), torch.randint(1000, (4, 128))

    def seconds_per_step(monitor: Monitor | None) -> float:
        """The first step is left out, as it also describes the run."""
        marks = []
        for _ in range(STEPS + 1):
            optimizer.zero_grad()
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            if monitor:
                monitor.log(loss=loss)
            marks.append(time.process_time())
        return (marks[-1] - marks[0]) / STEPS

    plain, ratios = [seconds_per_step(None)], defaultdict(list)
    for _ in range(ROUNDS):
        for number, (name, options) in enumerate(SETTINGS.items()):
            shutil.rmtree(FOLDER / str(number), ignore_errors=True)
            with Monitor(model, optimizer, FOLDER / str(number), **options) as monitor:
                seconds = seconds_per_step(monitor)
            plain.append(seconds_per_step(None))
            ratios[name].append(seconds / statistics.mean(plain[-2:]))
    print_table(
        ("Monitor", f"Added to a step of {statistics.median(plain) * 1000:.0f} ms"),
        [(name, f"{statistics.median(found) - 1:.1%}") for name, found in ratios.items()],
    )


def _lengthened(folder: Path) -> Path:
    """The last chunk's rows are repeated under new step numbers."""
    path = folder / history.history_file(0)
    with path.open("r+b") as file:
        last = [chunk for chunk in capture.read_chunks(file) if chunk.tag == capture.ROWS][-1]
        count = len(last.fields["steps"])
        for first in range(STEPS + 1, LONG_STEPS, count):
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
