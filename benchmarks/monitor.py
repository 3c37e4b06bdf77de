"""What the monitor adds to a training step, and how long a run of 100,000 steps takes to judge."""

import math
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import PROBEBOARD, WORK, measure, print_table
from benchmarks.llamas import Training
from probeboard.analysis.curves import overview
from probeboard.collector import Monitor
from probeboard.core import capture, history
from probeboard.core.capture import Chunk
from probeboard.readers import find_dump
from probeboard.trace.history import MonitoredDump

FOLDER = WORK / "monitor"
ROUNDS, STEPS, LONG_STEPS = 12, 10, 100_000
SETTINGS: dict[str, dict[str, Any]] = {
    "Defaults": {},
    '`modules="*"`': {"modules": "*"},
}


def main() -> None:
    _print_overhead()
    _print_long_run(_lengthened(FOLDER / "0"))


def _print_overhead() -> None:
    twins = [Training(256, (4, 128)) for _ in range(2)]
    rows = []
    for number, (name, options) in enumerate(SETTINGS.items()):
        pairs = []
        for turn in range(ROUNDS):  # the twins swap roles, as their memory is not equally quick
            shutil.rmtree(FOLDER / str(number), ignore_errors=True)
            pairs.append(
                _paired(twins[turn % 2], twins[1 - turn % 2], FOLDER / str(number), options)
            )
        added = [watched / plain - 1 for watched, plain in pairs]
        error = statistics.stdev(added) / math.sqrt(ROUNDS)
        step = statistics.mean(plain for _, plain in pairs) / STEPS
        rows.append((name, f"{step * 1000:.0f} ms", f"{statistics.mean(added):+.1%} ± {error:.1%}"))
    print_table(("Monitor", "Plain step", "Added CPU time, with its standard error"), rows)


def _paired(
    watched: Training, twin: Training, folder: Path, options: dict[str, Any]
) -> tuple[float, float]:
    """The CPU seconds of each, in all threads.

    They take turns, so that the machine's pace touches both alike. Sums are compared, not medians,
    since the monitor does more in some steps. Only the first, which describes the run, is left out.
    """
    with Monitor(watched.model, watched.optimizer, folder, **options) as monitor:
        turns = [lambda: monitor.log(loss=watched.step()), twin.step]
        seconds = [[_cpu_seconds(turn) for turn in turns] for _ in range(1 + STEPS)]
    ours, plain = zip(*seconds[1:], strict=True)
    return sum(ours), sum(plain)


def _cpu_seconds(action: Callable[[], object]) -> float:
    started = time.process_time()
    action()
    return time.process_time() - started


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
