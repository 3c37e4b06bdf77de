"""msprobe's monitor and gradient probe: their files, and their names."""

import csv
import json
import shutil

import pytest
import torch

from probeboard.compat.pytorch import PrecisionDebugger, TrainerMon
from probeboard.core.history import Quantity
from probeboard.readers import find_dump
from tests.monitor.runs import Decoder, first_suspect, site, train
from tests.support.cli import result_of, run


@pytest.fixture
def monitored(corpus, tmp_path):
    """A copy to spoil."""
    return shutil.copytree(corpus("pt26-monitor") / "target", tmp_path / "copy")


def rewrite(folder, name, change):
    (file,) = folder.glob(f"*/{name}")
    file.write_text(change(file.read_text()))
    return file


def test_the_monitors_csvs(monitored):
    history = find_dump(monitored).logs[0].read()
    gradient = history.curves(Quantity.GRADIENT, names=["embed.weight"])
    assert gradient.values[[0, 2], 0].tolist() == pytest.approx([0.150213, 0.129402])
    activation = history.curves(Quantity.ACTIVATION, "max", ["embed"])
    assert activation.values[0, 0] == pytest.approx(2.558138)
    result = result_of("health", monitored)
    assert (result["verdict"], result["steps"], result["warnings"]) == ("clean", 4, [])


def test_whole_numbers_that_a_spreadsheet_saved_with_a_point(monitored):
    rewrite(monitored, "grad_reduced_0-0.csv", lambda text: text.replace("\n0,", "\n0.0,"))
    assert find_dump(monitored).logs[0].read().curves(Quantity.GRADIENT).known.all()


def test_a_nan_in_them(monitored):
    rewrite(monitored, "grad_unreduced_2-2.csv", lambda text: text.replace("0.167404", "nan"))
    assert site(first_suspect("health", monitored)) == (2, 0, "norm")


@pytest.mark.parametrize(
    "spoil",
    [lambda text: text[:-30], lambda text: "", str.upper, lambda text: text.replace("0.1", "x")],
)
def test_a_damaged_one_is_named(monitored, spoil):
    file = rewrite(monitored, "grad_reduced_2-2.csv", spoil)
    result = result_of("health", monitored)
    is_lost = spoil is not str.upper
    assert result["verdict"] == ("inconclusive" if is_lost else "clean")
    assert [str(file) in text for text in result["warnings"]] == [True] * is_lost


def test_similarities_are_reproduced(corpus, tmp_path):
    case = corpus("pt8-grad-probe")
    outcome = run("compare", case / "target", case / "golden", "--csv", tmp_path / "ours.csv")
    assert outcome.exit_code == 1
    assert "1. blocks.1.mlp.fc" in outcome.stdout
    ours, theirs = (
        list(csv.reader(path.read_text("utf-8-sig").splitlines()))
        for path in (tmp_path / "ours.csv", case / "expected/similarity/rank0/similarities.csv")
    )
    assert [row[0] for row in ours] == [row[0] for row in theirs]
    for row, expected in zip(ours, theirs, strict=True):
        assert [*map(float, row[1:])] == pytest.approx([*map(float, expected[1:])], abs=1e-12)


def test_trainer_mon(tmp_path, monkeypatch, caplog):
    config = {"xy_distribution": True, "targets": {"0:head": {}}, "ops": ["norm", "max"]}
    config |= {"start_step": 1, "step_interval": 2, "mg_direction": True}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setenv("MONITOR_OUTPUT_DIR", str(tmp_path / "out"))
    model, monitor = Decoder(), TrainerMon(tmp_path / "config.json", params_have_main_grad=False)
    optimizer = torch.optim.AdamW(model.parameters())
    monitor.set_monitor(model, grad_acc_steps=1, optimizer=optimizer)
    train(None, model=model, optimizer=optimizer, steps=5)
    monitor.close()
    history = find_dump(tmp_path / "out").logs[0].read()
    assert history.steps.tolist() == [1, 3]
    assert history.curves(Quantity.ACTIVATION_GRADIENT, "max").names == ["head"]
    assert "not supported: mg_direction" in caplog.text


def test_the_task_grad_probe(tmp_path):
    config = {"task": "grad_probe", "step": [0, 2], "grad_probe": {"grad_level": "L2"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    debugger, model = (
        PrecisionDebugger(tmp_path / "config.json", dump_path=tmp_path / "out"),
        Decoder(),
    )
    debugger.monitor(model)
    train(None, model=model, steps=3)
    debugger._close()
    history = find_dump(tmp_path / "out").logs[0].read()
    shares = history.curves(Quantity.GRADIENT, "(0, 1]", ["head.weight"])
    assert shares.steps.tolist() == [0, 2]
    assert shares.values[-1, 0] == pytest.approx((model.head.weight.grad > 0).float().mean().item())
