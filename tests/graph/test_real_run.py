"""MindSpore in graph mode on the CPU, with the settings that we write."""

import subprocess
import sys
from pathlib import Path

import pytest

from probeboard.readers import find_dump
from probeboard.trace import Phase
from tests.support.cli import result_of
from tests.support.traces import culprits, trace_of

PROGRAM = Path(__file__).with_name("train.py")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    for name, faults in {"golden": [], "target": ["epsilon", "head.weight", "negative"]}.items():
        subprocess.run([sys.executable, PROGRAM, name, *faults], cwd=folder, check=True)
    return folder / "target", folder / "golden"


def test_both_faults_are_named_with_their_source(runs):
    result = result_of("compare", *runs)
    assert culprits(result) == [("head", "parameter"), ("blocks.1.norm", "argument")]  # by harm
    source = result["suspects"][1]["source"]
    assert "self.norm(" in PROGRAM.read_text().splitlines()[source["line"] - 1]


def test_nan_is_traced_to_its_kernel(runs):
    target, golden = (result_of("overflow", run) for run in runs)
    assert golden["verdict"] == "clean"
    suspect = target["suspects"][0]
    assert (suspect["step"], suspect["call"].partition(".")[0]) == (1, "Sqrt")


def test_a_step_has_every_phase(runs):
    first, second = find_dump(runs[1]).snapshots
    calls = first.read().calls
    assert (first.step, second.step, set(calls.phase)) == (0, 1, set(Phase))
    backward = calls.name.index("Cell.head.Dense.backward.0")
    assert calls.name[calls.twin[backward]] == "Cell.head.Dense.forward.0"


def test_under_jit_another_learning_rate_is_the_only_suspect(tmp_path):
    for rate in ("0.02", "0.01"):
        program = PROGRAM.with_name("train_jit.py")
        subprocess.run([sys.executable, program, f"at-{rate}", rate], cwd=tmp_path, check=True)
    (suspect,) = result_of("compare", tmp_path / "at-0.02", tmp_path / "at-0.01")["suspects"]
    assert (suspect["kind"], suspect["phase"]) == ("argument", "optimizer")
    assert "0.02" in suspect["reason"]
    calls = trace_of(tmp_path / "at-0.01").calls
    assert all(
        stack >= 0
        for name, stack in zip(calls.name, calls.stack, strict=True)
        if "ReduceSum" in name
    )
