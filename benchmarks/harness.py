"""Measures whole processes, and installs msprobe to measure beside."""

import os
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

WORK = Path(os.environ.get("PROBEBOARD_BENCH_WORK", Path(__file__).parent / ".work"))
PROBEBOARD = Path(sys.executable).with_name("probeboard")

_SAMPLE_SECONDS = 0.05


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak over the process and its children; shared pages count once


def measure(command: Sequence[object], *, repeats: int = 1, statuses: Sequence[int] = (0,)) -> Cost:
    """The time of the fastest run. Only the first is sampled for memory, which slows it."""
    costs = [_measure_once([*map(str, command)], statuses, not run) for run in range(repeats)]
    return Cost(min(cost.seconds for cost in costs), costs[0].megabytes)


def msprobe_program(name: str) -> Path:
    """A program in msprobe's own environment, which the first call makes."""
    environment = WORK / "msprobe"
    if not (environment / "bin" / "msprobe").exists():
        venv.create(environment, with_pip=True)
        for package in ("torch==2.13.0", "mindstudio-probe==26.2.0"):
            subprocess.run([environment / "bin" / "pip", "install", "--quiet", package], check=True)
    return environment / "bin" / name


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def print_beside_msprobe(ours: Cost, theirs: Cost) -> None:
    rows = [
        (name, f"{cost.seconds:.2f} s", f"{cost.megabytes:,.0f} MB")
        for name, cost in (("msprobe 26.2.0", theirs), ("Probeboard", ours))
    ]
    speed, memory = theirs.seconds / ours.seconds, ours.megabytes / theirs.megabytes
    print_table(
        ("", "Time", "Peak memory"), [*rows, ("Ratio", f"{speed:.1f}× faster", f"{memory:.0%}")]
    )


def _measure_once(command: list[str], statuses: Sequence[int], sampled: bool) -> Cost:
    with tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=log, stderr=log)
        while sampled and process.poll() is None:
            with suppress(psutil.Error):  # it ended while we looked
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            with suppress(psutil.TimeoutExpired):
                process.wait(_SAMPLE_SECONDS)
        process.wait()
        seconds = time.perf_counter() - start
        if process.returncode not in statuses:
            log.seek(0)
            raise RuntimeError(f"{command} exited with {process.returncode}:\n{log.read()[-3000:]}")
    return Cost(seconds, peak / 1e6)
