"""Records and judges runs with msprobe itself."""

import csv
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from benchmarks.harness import msprobe_program
from benchmarks.planted.runs import Run, Training
from probeboard.readers import find_dump


def load(module: str) -> None:
    """From its own environment, behind ours: it needs our transformers, and the same torch."""
    sys.path += map(str, msprobe_program("python").parents[1].glob("lib/*/site-packages"))
    # It reads its lists of operators again for each run, which would take most of the time.
    yaml.safe_load = partial(yaml.load, Loader=yaml.CSafeLoader)
    importlib.import_module(module)


def dump(run: Run, folder: Path) -> None:
    from msprobe.pytorch import PrecisionDebugger

    training = Training(run)
    debugger = PrecisionDebugger(
        task="statistics", dump_path=str(folder), level="mix", step=list(run.steps)
    )

    @contextmanager
    def step() -> Iterator[None]:
        debugger.start(training.model)
        yield
        debugger.stop()
        debugger.step()

    training.train(step)
    for number in reversed(run.steps):  # it counts from 0, even in a run that resumes
        (folder / f"step{number}").rename(folder / f"step{run.first_step + number}")


def judge(run: Run, folder: Path) -> None:
    """Write the module of the first row that msprobe calls an error, if it has one."""
    folder.mkdir()
    target, golden = (folder.parents[1] / "msprobe" / one.name for one in (run, run.golden))
    for snapshot in find_dump(target).snapshots:
        name = _first_error(*(root / f"step{snapshot.step}" for root in (target, golden)))
        if name is not None:
            trace = snapshot.read()
            slots = (slot for slot in range(len(trace.slots)) if trace.slot_name(slot) == name)
            module = next((trace.calls.module[trace.slots.call[slot]] for slot in slots), None)
            (folder / "first-error").write_text(module or "")
            return


def _first_error(target: Path, golden: Path) -> str | None:
    from msprobe.msprobe import main

    ours, theirs = (str(next(step.glob("*/dump.json"))) for step in (target, golden))
    with TemporaryDirectory() as output:
        sys.argv = ["msprobe", "compare", "-tp", ours, "-gp", theirs, "-o", output]
        main()
        with next(Path(output).glob("compare_result*.csv")).open(encoding="utf-8-sig") as file:
            rows = csv.DictReader(file)
            return next((row["NPU Name"] for row in rows if row["Result"] == "error"), None)
