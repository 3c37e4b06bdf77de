"""The time, bytes and memory that a default capture adds, beside msprobe's statistics/mix."""

import statistics
import time
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from benchmarks import llamas
from benchmarks.harness import bytes_in, print_table
from benchmarks.llamas import Recording, Tool, Training, apart
from probeboard.collector import Probe

BATCHES = {256: (4, 128), 32: (2, 16)}  # by hidden size
UNRECORDED_PAIRS = {256: 30, 32: 300}
MEMORY_AT_STEPS = (100, 500, 1000)


class Case(NamedTuple):
    model: int | str
    batch: tuple[int, int]
    optimizer: str
    steps: int  # after the first, which is not timed


CASES = (
    *(Case(*sizes, optimizer, 15) for sizes in BATCHES.items() for optimizer in ("SGD", "AdamW")),
    Case("HuggingFaceTB/SmolLM2-135M-Instruct", (1, 128), "SGD", 5),
)


class Cost(NamedTuple):
    seconds: float  # of the median step
    cpu_seconds: float  # likewise, in all threads
    bytes: float  # for each step


def main() -> None:
    print_table(
        (
            *("Model", "Optimizer", "Plain step", "msprobe, wall and CPU"),
            *("Probeboard, wall and CPU", "Added time, of msprobe's", "Bytes a step"),
        ),
        map(_row, CASES),
    )
    print()
    print_table(
        ("Hidden size", "Unrecorded step", "Bytes a step in msprobe's tensor dump"),
        map(_row_of_size, BATCHES),
    )
    print()
    print_table(
        ("Recorded steps", *(f"{steps:,}" for steps in MEMORY_AT_STEPS)),
        [("Resident memory", *(f"{size / 1e6:,.1f} MB" for size in apart(_memory_over_steps)))],
    )


def _row(case: Case) -> tuple[object, ...]:
    base, ours, theirs = (
        apart(_train, tool, case) for tool in (llamas.plain, llamas.probe, llamas.msprobe)
    )
    clocks = list(zip(base[:2], ours[:2], theirs[:2], strict=True))
    return (
        *(case.model, case.optimizer, f"{base.seconds * 1000:,.1f} ms"),
        ", ".join(f"{msprobe / plain:.2f}×" for plain, _, msprobe in clocks),
        ", ".join(f"{probe / plain:.2f}×" for plain, probe, _ in clocks),
        ", ".join(
            f"1/{(msprobe - plain) / (probe - plain):.1f}" for plain, probe, msprobe in clocks
        ),
        f"{ours.bytes / 1000:,.0f} kB",
    )


def _row_of_size(hidden: int) -> tuple[object, ...]:
    dumped = apart(_train, llamas.msprobe_tensors, Case(hidden, BATCHES[hidden], "SGD", 1)).bytes
    return hidden, f"{apart(_unrecorded_slowdown, hidden):+.1%}", f"{dumped / 1000:,.0f} kB"


def _seconds(training: Training, recording: Recording) -> tuple[float, float]:
    """By the wall clock, and of CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    training.step(recording)
    return time.perf_counter() - wall, time.process_time() - cpu


def _train(tool: Tool, case: Case) -> Cost:
    training = Training(case.model, case.batch, optimizer=case.optimizer)
    with TemporaryDirectory() as folder:
        recording = tool(training.model, Path(folder))
        steps = [_seconds(training, recording) for _ in range(1 + case.steps)]
        wall, cpu = map(statistics.median, zip(*steps[1:], strict=True))
        return Cost(wall, cpu, bytes_in(Path(folder)) / len(steps))


def _unrecorded_slowdown(hidden: int) -> float:
    """After a recorded step, so that what it leaves behind counts.

    Twin models take turns, so that a change in the machine's pace touches both alike.
    """
    watched, twin = (Training(hidden, BATCHES[hidden]) for _ in range(2))
    with TemporaryDirectory() as folder, Probe(watched.model, folder, steps=[0]) as probe:
        ratios = [
            _seconds(watched, probe.step)[0] / _seconds(twin, nullcontext)[0]
            for _ in range(1 + UNRECORDED_PAIRS[hidden])
        ]
    return statistics.median(ratios[1:]) - 1


def _memory_over_steps() -> list[int]:
    training, sizes = Training(32, BATCHES[32], layers=1), []
    with TemporaryDirectory() as folder, Probe(training.model, folder) as probe:
        for step in range(1, max(MEMORY_AT_STEPS) + 1):
            training.step(probe.step)
            if step in MEMORY_AT_STEPS:
                sizes.append(psutil.Process().memory_info().rss)
    return sizes
