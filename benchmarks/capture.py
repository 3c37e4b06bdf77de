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

STEPS = 20
BATCHES = {256: (4, 128), 32: (2, 16)}  # by hidden size
UNRECORDED_PAIRS = {256: 30, 32: 300}
MEMORY_AT_STEPS = (100, 500, 1000)


class Cost(NamedTuple):
    seconds: float  # of the fastest step
    bytes: float  # for each step


def main() -> None:
    print_table(
        (
            *("Hidden size", "Plain step", "msprobe", "Probeboard", "Added time, of msprobe's"),
            *("Unrecorded step", "Bytes a step, of msprobe's tensor dump"),
        ),
        map(_row, BATCHES),
    )
    print()
    print_table(
        ("Recorded steps", *(f"{steps:,}" for steps in MEMORY_AT_STEPS)),
        [("Resident memory", *(f"{size / 1e6:,.1f} MB" for size in apart(_memory_over_steps)))],
    )


def _row(hidden: int) -> tuple[object, ...]:
    base, ours, theirs = (
        apart(_train, tool, hidden, STEPS) for tool in (llamas.plain, llamas.probe, llamas.msprobe)
    )
    dumped = apart(_train, llamas.msprobe_tensors, hidden, 1).bytes
    return (
        hidden,
        f"{base.seconds * 1000:.1f} ms",
        f"{theirs.seconds / base.seconds:.2f}×",
        f"{ours.seconds / base.seconds:.2f}×",
        f"1/{(theirs.seconds - base.seconds) / (ours.seconds - base.seconds):.1f}",
        f"{apart(_unrecorded_slowdown, hidden):+.1%}",
        f"{ours.bytes / 1000:,.0f} kB, 1/{dumped / ours.bytes:,.0f}",
    )


def _seconds(training: Training, recording: Recording) -> float:
    started = time.perf_counter()
    training.step(recording)
    return time.perf_counter() - started


def _train(tool: Tool, hidden: int, steps: int) -> Cost:
    training = Training(hidden, BATCHES[hidden])
    with TemporaryDirectory() as folder:
        recording = tool(training.model, Path(folder))
        fastest = min(_seconds(training, recording) for _ in range(steps))
        return Cost(fastest, bytes_in(Path(folder)) / steps)


def _unrecorded_slowdown(hidden: int) -> float:
    """After a recorded step, so that what it leaves behind counts.

    Twin models take turns, so that a change in the machine's pace touches both alike.
    """
    watched, twin = (Training(hidden, BATCHES[hidden]) for _ in range(2))
    with TemporaryDirectory() as folder, Probe(watched.model, folder, steps=[0]) as probe:
        ratios = [
            _seconds(watched, probe.step) / _seconds(twin, nullcontext)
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
