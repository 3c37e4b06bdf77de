"""`python -m benchmarks.planted.record TOOL FOLDER [PATTERN]` records the runs that it lacks.

msprobe patches torch for good, so each of its runs gets a process: a fork, as importing is slow.
"""

import gc
import multiprocessing
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import torch

from benchmarks.planted import cases, drawn, rival, truth
from benchmarks.planted.architectures import HELD_OUT, PRETRAINED
from benchmarks.planted.runs import Run, Training
from probeboard.collector import Probe


def capture(run: Run, folder: Path, **options: object) -> None:
    training = Training(run)
    steps = [run.first_step + step for step in run.steps]
    with Probe(training.model, folder, steps=steps, first_step=run.first_step, **options) as probe:
        training.train(probe.step)


def _measure_prominence(run: Run, folder: Path) -> None:
    folder.mkdir()
    (folder / "prominence").write_text(str(truth.prominence(run)))


TOOLS: dict[str, Callable[[Run, Path], None]] = {
    "truth": _measure_prominence,
    "sketches": capture,
    "tensors": lambda run, folder: capture(run, folder, tensors=True),
    "modules": lambda run, folder: capture(run, folder, level="module"),
    "msprobe": rival.dump,
    "msprobe-compare": rival.judge,
}
_OF_MSPROBE = {"msprobe": "msprobe.pytorch", "msprobe-compare": "msprobe.msprobe"}


def targets_for(tool: str) -> list[Run]:
    targets = [*cases.faulty(), *drawn.faulty(), *cases.clean(), *drawn.clean()]
    if tool == "truth":
        return [run for run in targets if run.fault]
    if tool in ("tensors", "msprobe-compare"):  # these are slow
        targets = [run for run in targets if run.architecture in HELD_OUT]
    if tool == "msprobe-compare":
        targets = targets[::3]
    if tool == "tensors":  # a pretrained model's tensors take gigabytes
        targets = [run for run in targets if run.architecture not in PRETRAINED]
    return targets


def _runs_for(tool: str) -> list[Run]:
    targets = targets_for(tool)
    if tool in ("truth", "msprobe-compare"):
        return targets
    return list({one.name: one for run in targets for one in (run.golden, run)}.values())


def _record(tool: str, run: Run, folder: Path) -> None:
    unfinished = folder.with_name(f"{folder.name}.unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    with (folder.parent / "log").open("a") as log, redirect_stdout(log):
        TOOLS[tool](run, unfinished)
    unfinished.rename(folder)


def main(tool: str, root: str, pattern: str = "") -> None:
    torch.set_num_threads(1)
    home = Path(root, tool)
    home.mkdir(parents=True, exist_ok=True)
    runs = [run for run in _runs_for(tool) if re.search(pattern, run.name)]
    runs = [run for run in runs if not (home / run.name).exists()]
    runs.sort(key=lambda run: (run.golden.name, run.precision))  # healthy outcomes are reused
    if tool not in _OF_MSPROBE:
        for run in runs:
            _record(tool, run, home / run.name)
        return
    rival.load(_OF_MSPROBE[tool])
    for architecture in {run.architecture for run in runs} - set(PRETRAINED):
        Training(Run(architecture, optimizer="sgd")).train()  # imports what the children need
    gc.freeze()  # or each child's collector would copy every page
    for run in runs:
        child = multiprocessing.get_context("fork").Process(
            target=_record, args=(tool, run, home / run.name)
        )
        child.start()
        child.join()
        if child.exitcode:
            sys.exit(f"{run.name} could not be recorded with {tool}")


if __name__ == "__main__":
    main(*sys.argv[1:])
