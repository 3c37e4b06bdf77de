"""The callbacks, and `probeboard run`, with the real Trainer and Lightning."""

import csv
import pickle
import sys
from pathlib import Path

import pytest

import probeboard
from probeboard.collector import OptionError, command
from probeboard.collector.callbacks import lightning, trainer
from probeboard.readers import find_dump
from tests.stacks import trainers

STACKS = [(trainer, trainers.with_trainer), (lightning, trainers.with_lightning)]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counts(folder, part):
    steps = find_dump(Path(folder)).snapshots
    return {one.step: sum(part in name for name in one.read().calls.name) for one in steps}


@pytest.mark.parametrize(("callbacks", "train"), STACKS)
def test_a_callback_and_the_command_capture_the_same_steps(callbacks, train):
    train(pickle.loads(pickle.dumps(callbacks.ProbeCallback("callback", steps="0-2"))))
    script = [sys.executable, trainers.__file__, train.__name__]
    assert command.main(["run", "--out", "command", "--", *script]) == 0
    for folder in ("callback", "command"):
        assert counts(folder, "lm_head.Linear.forward") == {0: 2, 1: 2, 2: 2}
        assert counts(folder, "lm_head.Linear.backward") == {0: 2, 1: 2, 2: 2}
        assert counts(folder, "lm_head.weight") == {0: 1, 1: 1, 2: 1}
    assert probeboard.compare("command", "callback").verdict == "identical"


@pytest.mark.parametrize(("callbacks", "train"), STACKS)
def test_monitoring_has_each_steps_loss(callbacks, train):
    train(callbacks.MonitorCallback("watched", export="csv"))
    with Path("watched/run/rank0.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["name"] == "loss"]
    assert [int(row["step"]) for row in rows] == [0, 1, 2, 3]
    assert all(3.8 < float(row["value"]) < 4.4 for row in rows)  # near log(64)


def test_a_resumed_training_keeps_its_step_numbers():
    trainers.with_trainer()
    trainers.with_trainer(trainer.ProbeCallback("resumed"), resume="checkpoints/checkpoint-2")
    assert list(counts("resumed", "lm_head")) == [2, 3]


def test_an_exception_is_no_pass_under_lightnings_other_name_either():
    callback = lightning.ProbeCallback("failed")
    with pytest.raises(FloatingPointError):
        trainers.with_lightning(callback, package="pytorch_lightning", failing_batch=3)
    result = probeboard.compare("failed", "failed")
    assert result.verdict == "inconclusive"
    assert any("died of FloatingPointError" in warning for warning in result.warnings)


def test_a_misspelt_option_is_refused_at_once():
    with pytest.raises(OptionError, match="Did you mean 'steps'"):
        trainer.ProbeCallback("dump", step=1)
