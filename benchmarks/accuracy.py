"""How often the faulty module is named first, and how often a clean run raises an alarm.

Recordings are kept between runs. Making them all takes tens of minutes.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import WORK, print_table
from benchmarks.planted import cases
from benchmarks.planted.record import runs_for
from benchmarks.planted.runs import Run
from benchmarks.planted.truth import ABOVE_ROUNDING
from probeboard.jobs.local import compare_dumps
from probeboard.readers import find_dump

HOME = WORK / "accuracy"


class Answer(NamedTuple):
    is_silent: bool
    module: str | None = None


def main() -> None:
    for tool in ("truth", "sketches", "tensors", "modules", "msprobe", "msprobe-compare"):
        command = [sys.executable, "-m", "benchmarks.planted.record", tool, HOME]
        subprocess.run(command, check=True)
    judges: dict[str, tuple[str, Callable[[Run], Answer]]] = {
        "Default capture": ("sketches", partial(_ours, "sketches")),
        "Capture with tensors": ("tensors", partial(_ours, "tensors")),
        "Capture of modules only": ("modules", partial(_ours, "modules")),
        "msprobe's statistics": ("msprobe", partial(_ours, "msprobe")),
        "msprobe's statistics, judged by msprobe": ("msprobe-compare", _msprobes),
    }
    rows, mistakes = [], []
    for label, (tool, judge) in judges.items():
        recorded = {run.name for run in runs_for(tool)}
        runs = [run for run in cases.faulty() if _is_above_rounding(run)] + cases.clean()
        right = {run: _is_right(run, judge(run)) for run in runs if run.name in recorded}
        rows.append([label, *(_score(right, *part) for part in _PARTS)])
        if judge is not _msprobes:
            mistakes += [(label, run.name) for run, is_right in right.items() if not is_right]
    headings = ["Faults named", "Held out", "Clean runs silent", "Held out"]
    print_table(["Evidence", *headings], rows)
    print()
    print_table(["Evidence", "Wrong on"], mistakes)


_PARTS = [(is_faulty, is_held_out) for is_faulty in (True, False) for is_held_out in (False, True)]


def _score(right: dict[Run, bool], is_faulty: bool, is_held_out: bool) -> str:
    part = [
        is_right
        for run, is_right in right.items()
        if (bool(run.fault), cases.is_held_out(run)) == (is_faulty, is_held_out)
    ]
    return f"{sum(part)} of {len(part)} ({sum(part) / len(part):.1%})"


def _is_above_rounding(run: Run) -> bool:
    return float((HOME / "truth" / run.name / "prominence").read_text()) >= ABOVE_ROUNDING


def _is_right(run: Run, answer: Answer) -> bool:
    return run.is_answered_by(answer.module) if run.fault else answer.is_silent


def _ours(tool: str, run: Run) -> Answer:
    dumps = (find_dump(HOME / tool / one.name) for one in (run, run.golden))
    result = compare_dumps(*dumps, parallel=False)
    module = result.suspects[0].module if result.suspects else None
    return Answer(result.verdict in ("identical", "noise"), module)


def _msprobes(run: Run) -> Answer:
    first_error: Path = HOME / "msprobe-compare" / run.name / "first-error"
    return Answer(False, first_error.read_text()) if first_error.exists() else Answer(True)


if __name__ == "__main__":
    main()
