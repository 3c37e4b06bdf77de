"""`probeboard run` as a user starts it."""

import argparse
import inspect
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import probeboard
from probeboard.collector import Monitor, Probe
from probeboard.collector.launch import command, flags
from probeboard.readers import find_dump
from tests.support.captures import train
from tests.support.cli import run

PROGRAMS = Path(__file__).with_name("programs.py")
RUN = [sys.executable, "-m", "probeboard.collector.command", "run"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def keywords(*words):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    arguments = parser.parse_args([*words, "--", "program", "--steps", "9"])
    return flags.keywords_from(arguments, arguments.monitor)


def test_every_option_has_a_flag_with_help(capfd):
    shown = run("run", "--help").stdout
    for owner in (Probe, Monitor):
        for name, parameter in inspect.signature(owner).parameters.items():
            if parameter.kind is parameter.KEYWORD_ONLY:
                assert f"--{name.replace('_', '-')}" in shown
                assert flags._description(owner, name)


def test_flags_become_keywords():
    assert keywords() == {"steps": "0-2"}
    assert keywords("--first-step", "7") == {"steps": "7-9", "first_step": 7}
    assert keywords("--steps", "all", "--tensors", "--no-statistics") == {
        "tensors": True,
        "statistics": False,
    }
    given = ("--steps", "0,4-7", "--tensors", "mlp", "--tensors", "norm", "--config", "lr=1e-3")
    assert keywords(*given, "--reference", "golden") == {
        "steps": ["0", "4-7"],
        "tensors": ["mlp", "norm"],
        "config": {"lr": "1e-3"},
        "reference": str(Path.cwd() / "golden"),
    }
    assert keywords("--monitor", "--histogram=-1,0,1") == {"histogram": [-1, 0, 1]}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--out d --level ops -- touch ran", "Did you mean 'op'?"),
        ("--out d --every 2 -- touch ran", "--every needs --monitor"),
        ("--out d --monitor --tensors -- touch ran", "--tensors does not go with --monitor"),
        ("--out d --config lr -- touch ran", "KEY=VALUE"),
        ("--steps 1 --as-msprobe -- touch ran", "--out is missing"),
        ("--out d", "Give the program after --"),
        ("--out d -- train.py", "Try: python train.py"),
    ],
)
def test_bad_usage_is_refused_before_the_program_starts(words, cause):
    outcome = run("run", *words.split())
    assert (outcome.exit_code, Path("ran").exists()) == (2, False)
    assert cause in outcome.stderr


def test_the_program_keeps_its_arguments_status_and_sitecustomize(monkeypatch, capfd):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("MARK = 'theirs'")
    Path("site/tool.py").write_text(
        "import sitecustomize, sys\n"
        "print(sitecustomize.MARK, sys.argv[1:], 'probeboard' in sys.modules)\n"
        "sys.exit(5)"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd() / "site"))
    outcome = run("run", "--out", "d", "--", sys.executable, "-m", "tool", "--", "--help", "a b")
    assert outcome.exit_code == 5
    assert capfd.readouterr().out == "theirs ['--', '--help', 'a b'] False\n"
    assert "no model was found" in outcome.stderr


def test_an_earlier_capture_does_not_pass_for_that_of_a_run_with_no_model():
    train(Path("d"))
    assert run("run", "--out", "d", "--", "true").exit_code == 0
    assert run("compare", "d", "d").exit_code == 2
    assert find_dump(next(Path("d/.earlier-runs").iterdir())).complete


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_program_and_ends_the_command_in_the_same_way(number):
    program = [sys.executable, "-c", "print(flush=True); input()"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    heed = partial(signal.signal, number, signal.SIG_DFL)  # a job in the background ignores SIGINT
    with subprocess.Popen(
        [*RUN, "--out", "d", "--", *program], start_new_session=True, preexec_fn=heed, **pipes
    ) as job:
        job.stdout.readline()
        job.send_signal(number)
        assert job.wait(30) == -number
    assert os.listdir("d") == []  # noqa: PTH208


def test_a_program_that_exits_with_an_error_is_no_pass():
    script = f"'{sys.executable}' '{PROGRAMS}' fail"
    assert run("run", "--out", "d", "--", "sh", "-c", script).exit_code == 7
    result = probeboard.compare("d", "d")
    assert result.verdict == "inconclusive"
    assert "died of SystemExit" in result.warnings[0]


def test_a_worker_that_its_engine_kills_between_calls_has_a_whole_capture():
    assert run("run", "--out", "d", "--", sys.executable, PROGRAMS, "engine").exit_code == 0
    assert probeboard.compare("d", "d").verdict == "identical"


def test_the_ranks_that_train_come_before_their_parents_check():
    outcome = run("run", "--out", "d", "--", sys.executable, PROGRAMS, "check_then_fork")
    assert outcome.exit_code == 0
    ranks = find_dump(Path("d"))
    assert [(one.step, one.rank) for one in ranks.snapshots] == [
        (step, rank) for step in range(3) for rank in range(2)
    ]
    assert "Module.module.head.Linear.backward.0" in ranks.snapshots[0].read().calls.name
    assert probeboard.check_ranks("d").passed
    assert "d/.other-runs/1" in outcome.stderr
    assert len(find_dump(Path("d/.other-runs/1")).snapshots) == 1


def test_mindspore_with_modules_that_replace_a_cells_call_as_msadapters_do(monkeypatch):
    Path("mindtorch/torch").mkdir(parents=True)
    Path("mindtorch/torch/__init__.py").write_text("from . import nn")
    Path("mindtorch/torch/nn.py").write_text(
        "import mindspore\n"
        "class Module(mindspore.nn.Cell):\n"
        "    def __call__(self, *args): return self.forward(*args)"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    program = PROGRAMS.with_name("mindspore_program.py")
    assert run("run", "--out", "d", "--", sys.executable, program).exit_code == 0
    steps = [set(one.read().calls.name) for one in find_dump(Path("d")).snapshots]
    wanted = {"Cell.Net.forward.0", "Cell.head.Dense.backward.0", "Optimizer.head.bias.SGD.step.0"}
    assert [wanted - names for names in steps] == [set()] * 3
