"""A real MindSpore run, in a process of its own."""

import subprocess
import sys

import numpy as np
import pytest

from probeboard.core.history import Quantity
from probeboard.readers import find_dump
from tests.monitor.runs import first_suspect, site
from tests.support.cli import result_of
from tests.support.corpus import ROOT


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mindspore")
    subprocess.run([sys.executable, "-m", "tests.monitor.cells", folder], cwd=ROOT, check=True)
    return folder


def test_values_are_right_and_training_is_bit_identical(runs):
    plain, watched = np.load(runs / "plain.npz"), np.load(runs / "sound.npz")
    assert all(np.array_equal(plain[key], watched[key]) for key in plain)
    history = find_dump(runs / "sound").logs[0].read()
    for quantity in (Quantity.GRADIENT, Quantity.UPDATE, Quantity.FIRST_MOMENT):
        norm = history.curves(quantity, "norm", ["2.weight"]).values[-1, 0]
        assert norm == pytest.approx(np.linalg.norm(plain[quantity.value]), rel=1e-4)
    assert history.curves(Quantity.ACTIVATION_GRADIENT, names=["2"]).known.all()


def test_health(runs):
    result = result_of("health", runs / "sound")
    assert (result["verdict"], result["steps"], result["warnings"]) == ("clean", 12, [])
    assert site(first_suspect("health", runs / "blown")) == (8, 0, "2")


def test_the_task_grad_probe(runs):
    result = result_of("compare", runs / "probed", runs / "sound")
    assert result["agreement"]["2.weight"] == 1
