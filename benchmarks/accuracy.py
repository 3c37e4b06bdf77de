"""How often the faulty module is named first, and how often a clean run raises an alarm.

Recordings are kept between runs. Making them all takes over an hour. While changing a rule, pass
`--tuning`, which leaves the held-out cases unscored: once seen, they are held out no longer.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import WORK, print_table
from benchmarks.planted.architectures import HELD_OUT
from benchmarks.planted.record import targets_for
from benchmarks.planted.runs import Run
from benchmarks.planted.truth import ABOVE_ROUNDING
from probeboard.jobs.local import compare_dumps
from probeboard.readers import find_dump

HOME = WORK / "accuracy"


class Answer(NamedTuple):
    is_silent: bool
    module: str | None = None


def main(is_tuning: bool = False) -> None:
    judges: dict[str, tuple[str, Callable[[Run], Answer]]] = {
        "Default capture": ("sketches", partial(_ours, "sketches")),
        "Capture with tensors": ("tensors", partial(_ours, "tensors")),
        "Capture of modules only": ("modules", partial(_ours, "modules")),
        "msprobe's statistics": ("msprobe", partial(_ours, "msprobe")),
        "msprobe's statistics, judged by msprobe": ("msprobe-compare", _msprobes),
    }
    for tool in ("truth", *(tool for tool, _ in judges.values())):
        command = [sys.executable, "-m", "benchmarks.planted.record", tool, HOME]
        subprocess.run(command, check=True)
    rows, mistakes = [], []
    for label, (tool, judge) in judges.items():
        runs = [run for run in targets_for(tool) if not run.fault or _is_above_rounding(run)]
        runs = [run for run in runs if not (is_tuning and run.architecture in HELD_OUT)]
        right = {run: _is_right(run, judge(run)) for run in runs}
        rows.append([label, *(_score(right, *part) for part in _PARTS)])
        if judge is not _msprobes:
            mistakes += [(label, run.name) for run, is_right in right.items() if not is_right]
    headings = ["Held out: faults named", "Clean runs silent", "Tuning: faults named", "Silent"]
    print_table(["Evidence", *headings], rows)
    print()
    print_table(["Evidence", "Wrong on"], mistakes)


_PARTS = [(is_held_out, is_faulty) for is_held_out in (True, False) for is_faulty in (True, False)]


def _score(right: dict[Run, bool], is_held_out: bool, is_faulty: bool) -> str:
    part = [
        is_right
        for run, is_right in right.items()
        if (run.architecture in HELD_OUT, bool(run.fault)) == (is_held_out, is_faulty)
    ]
    return f"{sum(part)} of {len(part)} ({sum(part) / len(part):.1%})" if part else ""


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
    main("--tuning" in sys.argv)
