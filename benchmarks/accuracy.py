"""How often a broken run passes, a healthy one raises an alarm, and the right module comes first.

Recordings are kept between runs. Making them all takes about an hour. While changing a rule, pass
`--tuning`, which leaves the held-out cases unscored: once seen, they are held out no longer.
"""

import subprocess
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import probeboard
from benchmarks.harness import WORK, print_table
from benchmarks.planted.architectures import HELD_OUT
from benchmarks.planted.record import targets_for
from benchmarks.planted.runs import Run
from benchmarks.planted.truth import BROKEN

HOME = WORK / "accuracy"
_HEADINGS = [
    "Evidence",
    "Broken runs that pass",
    "Right module first",
    "Both of two faults listed",
    "Healthy runs that raise an alarm",
    "Healthy but inconclusive",
]


class Answer(NamedTuple):
    verdict: str  # "pass", "alarm" or "inconclusive"
    modules: tuple[str | None, ...] = ()


def _ours(tool: str, run: Run) -> Answer:
    result = probeboard.compare(*(HOME / tool / one.name for one in (run, run.golden)))
    verdict = {"diverged": "alarm", "inconclusive": "inconclusive"}.get(result.verdict, "pass")
    return Answer(verdict, tuple(suspect.module for suspect in result.suspects))


def _msprobes(run: Run) -> Answer:
    first_error: Path = HOME / "msprobe-compare" / run.name / "first-error"
    return Answer("alarm", (first_error.read_text(),)) if first_error.exists() else Answer("pass")


JUDGES: dict[str, tuple[str, Callable[[Run], Answer]]] = {
    "Default capture": ("sketches", partial(_ours, "sketches")),
    "Capture with tensors": ("tensors", partial(_ours, "tensors")),
    "Capture of modules only": ("modules", partial(_ours, "modules")),
    "msprobe's statistics": ("msprobe", partial(_ours, "msprobe")),
    "msprobe's statistics, judged by msprobe": ("msprobe-compare", _msprobes),
}


def main(is_tuning: bool = False) -> None:
    for tool in ("truth", *(tool for tool, _ in JUDGES.values())):
        command = [sys.executable, "-m", "benchmarks.planted.record", tool, HOME]
        subprocess.run(command, check=True)
    report(JUDGES, is_held_out=False)
    if not is_tuning:
        report(JUDGES, is_held_out=True)


def report(labels: Iterable[str], is_held_out: bool) -> None:
    rows, mistakes = [], []
    for label in labels:
        tool, judge = JUDGES[label]
        runs = [run for run in targets_for(tool) if (run.architecture in HELD_OUT) == is_held_out]
        answers = {run: judge(run) for run in runs if not run.fault or _is_broken(run)}
        rows += [[label, *_scores(answers)]] if answers else []
        if judge is not _msprobes:
            wrong = (run for run, answer in answers.items() if not _is_right(run, answer))
            mistakes += [(label, run.name, answers[run].verdict) for run in wrong]
    print("\nHeld out" if is_held_out else "\nTuning")
    print_table(_HEADINGS, rows)
    print()
    print_table(["Evidence", "Wrong on", "Verdict"], mistakes)


def _scores(answers: dict[Run, Answer]) -> list[str]:
    broken = {run: answer for run, answer in answers.items() if run.fault}
    healthy = [answer.verdict for run, answer in answers.items() if not run.fault]
    pairs = (
        all(any(map(fault.holds, answer.modules)) for fault in run.faults)
        for run, answer in broken.items()
        if run.second_fault
    )
    return [
        _share(answer.verdict == "pass" for answer in broken.values()),
        _share(_is_right(run, answer) for run, answer in broken.items()),
        _share(pairs),
        _share(verdict == "alarm" for verdict in healthy),
        _share(verdict == "inconclusive" for verdict in healthy),
    ]


def _share(flags: Iterable[bool]) -> str:
    counted = list(flags)
    return f"{sum(counted)} of {len(counted)} ({sum(counted) / (len(counted) or 1):.1%})"


def _is_broken(run: Run) -> bool:
    return float((HOME / "truth" / run.name / "prominence").read_text()) > BROKEN


def _is_right(run: Run, answer: Answer) -> bool:
    if not run.fault:
        return answer.verdict == "pass"
    return bool(answer.modules) and run.is_answered_by(answer.modules[0])


if __name__ == "__main__":
    main("--tuning" in sys.argv)
