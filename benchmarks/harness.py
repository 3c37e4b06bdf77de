"""Measures whole processes, and installs msprobe to measure beside."""

import os
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

WORK = Path(os.environ.get("PROBEBOARD_BENCH_WORK", Path(__file__).parent / ".work"))
PROBEBOARD = Path(sys.executable).with_name("probeboard")
NEW_PATH = object()  # in a command: where to write, which is new for each run and then deleted

_SAMPLE_SECONDS = 0.02
_PAUSE_PER_SAMPLE = 10  # times as long as it took, since a large process is slow to sample


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak over the process and its children; shared pages count once


def measure(command: Sequence[object], *, repeats: int = 1, statuses: Sequence[int] = (0,)) -> Cost:
    """The time of the fastest run. Only the first is sampled for memory, which slows it."""
    costs = [_measure_once(command, statuses, not run) for run in range(repeats)]
    return Cost(min(cost.seconds for cost in costs), costs[0].megabytes)


def compare_with_us(target: Path, golden: Path, repeats: int) -> Cost:
    return measure([PROBEBOARD, "compare", target, golden, "--csv", NEW_PATH], repeats=repeats)


def compare_with_msprobe(target: Path, golden: Path, repeats: int = 1) -> Cost:
    command = [msprobe_program("msprobe"), "compare", "-tp", target, "-gp", golden, "-o", NEW_PATH]
    return measure(command, repeats=repeats)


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


def print_beside_msprobe(title: str, theirs: Cost, others: Mapping[str, Cost]) -> None:
    rows = [
        (
            name,
            f"{cost.seconds:.2f} s",
            f"{theirs.seconds / cost.seconds:.1f}×",
            f"{cost.megabytes:,.0f} MB",
            f"{cost.megabytes / theirs.megabytes:.0%}",
        )
        for name, cost in {"msprobe 26.2.0": theirs, **others}.items()
    ]
    print_table((title, "Time", "Speed", "Peak memory", "Of msprobe's"), rows)
    print()


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _measure_once(command: Sequence[object], statuses: Sequence[int], sampled: bool) -> Cost:
    with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryDirectory() as scratch:
        words = [f"{scratch}/out" if word is NEW_PATH else str(word) for word in command]
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(words, stdout=log, stderr=log)
        while sampled and process.poll() is None:
            began = time.process_time()
            with suppress(psutil.Error):  # it ended while we looked
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            with suppress(psutil.TimeoutExpired):
                process.wait(_SAMPLE_SECONDS + _PAUSE_PER_SAMPLE * (time.process_time() - began))
        process.wait()
        seconds = time.perf_counter() - start
        if process.returncode not in statuses:
            log.seek(0)
            raise RuntimeError(f"{words} exited with {process.returncode}:\n{log.read()[-3000:]}")
    return Cost(seconds, peak / 1e6)
