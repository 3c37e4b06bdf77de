"""Which models `probeboard run` finds, and where it ends their steps."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest

import probeboard
from probeboard.readers import find_dump

PROGRAMS = Path(__file__).with_name("programs.py")


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    command = [sys.executable, PROGRAMS, "--each", folder]
    return folder, subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)


@pytest.fixture
def folder(outcome):
    return outcome[0]


def calls_by_step(path):
    return {one.step: list(one.read().calls.name) for one in find_dump(path).snapshots}


def counts(path, name):
    """Of the calls whose name begins so, in each step."""
    return [sum(one.startswith(name) for one in calls) for calls in calls_by_step(path).values()]


def test_each_program_ends_as_it_would_alone(outcome):
    statuses = dict(line.split() for line in outcome[1].stdout.splitlines())
    failed = {name: status for name, status in statuses.items() if status != "0"}
    assert failed == {"stopped": "1", "killed": "-9"}, outcome[1].stderr
    assert "recorded no further" not in outcome[1].stderr
    assert "NonFiniteError: NaN or Inf was born in Functional.linear.0" in outcome[1].stderr


@pytest.mark.parametrize("name", ["plain", "with_evaluation", "with_loader", "within_a_mode"])
def test_the_capture_is_what_a_probe_around_each_step_gives(folder, name):
    assert calls_by_step(folder / name) == calls_by_step(folder / "own")
    assert probeboard.compare(folder / name, folder / "own").verdict == "identical"
    assert not (folder / name / ".other-runs").exists()


@pytest.mark.parametrize(
    ("name", "calls", "updates"),
    [
        ("accumulation", [2, 2, 2], [1, 1, 1]),
        ("skipped_step", [1, 1, 1], [1, 0, 1]),
        ("two_optimizers", [1, 1, 1], [1, 1, 1]),
        ("adversarial", [1, 1, 1], [1, 1, 1]),
        ("closure", [1, 1, 1], [1, 1, 1]),
        ("forward_called", [1, 1, 1], [1, 1, 1]),
        ("no_optimizer", [2, 2, 2], [0, 0, 0]),
        ("batches", [1, 1, 1], [0, 0, 0]),
        ("generation", [4, 4, 4], [0, 0, 0]),
        ("growing_ids", [4, 4, 4], [0, 0, 0]),
        ("one_token_at_a_time", [4, 4, 4], [0, 0, 0]),
        ("continuous_batching", [4, 4, 4], [0, 0, 0]),
        ("pool", [1], [0]),
    ],
)
def test_a_step_holds_one_update_or_whole_requests(folder, name, calls, updates):
    assert counts(folder / name, "Module.head.Linear.forward") == calls
    assert counts(folder / name, "Optimizer.head.weight") == updates
    assert find_dump(folder / name).complete


def test_a_module_that_holds_the_loop_does_not_hide_its_steps(folder):
    assert counts(folder / "loop_in_a_module", "Optimizer.model.head.weight") == [1, 1, 1]


def test_the_trained_model_keeps_its_paths_and_another_takes_its_variables_name(folder):
    for name in ("Module.teacher.head.Linear.forward", "Module.head.Linear.backward"):
        assert counts(folder / "distillation", name) == [1, 1, 1]


def test_chunks_in_a_list_are_numbered_as_a_probe_numbers_them(folder):
    for name in ("Module.0.0.Linear.forward", "Optimizer.1.0.weight"):
        assert counts(folder / "chunks", name) == [1]


def test_a_pipelines_sends_and_receives_fall_in_the_same_steps(folder):
    assert len(find_dump(folder / "pipeline").snapshots) == 4
    assert counts(folder / "pipeline", "Distributed.recv") == [1, 1]
    assert probeboard.check_ranks(folder / "pipeline").passed


def test_options_choose_what_is_recorded(folder):
    assert list(calls_by_step(folder / "chosen_steps")) == [1, 3]
    assert counts(folder / "chosen_steps", "Functional") == [0, 0]


def test_a_killed_program_keeps_its_steps_and_is_no_pass(folder):
    plain = calls_by_step(folder / "plain")
    assert calls_by_step(folder / "killed") == {0: plain[0], 1: plain[1]}
    assert probeboard.compare(folder / "killed", folder / "killed").verdict == "inconclusive"


def test_a_program_that_captures_by_itself_is_left_to_it(outcome):
    folder, printed = outcome
    assert f"a capture of its own, in {folder / 'own'}" in printed.stderr
    assert not (folder / "own_probe" / "run").exists()


def test_monitoring_follows_every_step_with_its_unscaled_loss(folder):
    with (folder / "monitored/run/rank0.csv").open() as file:
        rows = list(csv.DictReader(file))
    losses = {int(row["step"]): float(row["value"]) for row in rows if row["name"] == "loss"}
    assert list(losses) == [0, 1, 2, 3, 4]
    assert all(2 < loss < 4 for loss in losses.values())
