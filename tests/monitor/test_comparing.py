"""Two monitored runs, and the settings of any two runs."""

import pytest
import torch

import probeboard
from probeboard.collector import Probe
from tests.monitor.runs import Decoder, at, first_suspect, loss_of, site, train
from tests.support.cli import error_of, result_of, run

STEPS = 40


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    train(path := tmp_path_factory.mktemp("golden"), steps=STEPS, config={"note": "a"})
    return path


def test_a_repeat_is_identical_whether_its_signs_are_whole_or_sampled(tmp_path, golden):
    train(tmp_path, steps=STEPS, signs=True, config={"note": "a"})
    result = result_of("compare", tmp_path, golden)
    assert (result["verdict"], result["settings"]) == ("identical", [])
    assert set(result["agreement"].values()) == {1.0}


def test_bfloat16_is_noise(tmp_path, golden):
    model = Decoder()
    model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
    train(tmp_path, model=model, steps=STEPS)
    result = result_of("compare", tmp_path, golden)
    assert result["verdict"] == "noise", result["suspects"]
    assert 0.9 < result["agreement"]["blocks.0.up.weight"] < 1


@pytest.mark.parametrize(("factor", "symptom"), [(1.2, "curves_part"), (-1, "directions_part")])
def test_the_curves_part_at_the_fault(tmp_path, golden, factor, symptom):
    def fault(model):
        model.blocks[0].down.weight.register_hook(lambda gradient: gradient * factor)

    train(tmp_path, steps=STEPS, plant=at(17, fault))
    suspect = first_suspect("compare", tmp_path, golden)
    assert (*site(suspect), suspect["details"][0]["code"]) == (17, 0, "blocks.0.down", symptom)


def test_another_learning_rate_and_its_setting(tmp_path, golden):
    model = Decoder()
    optimizer = torch.optim.AdamW(model.parameters(), 6e-3, foreach=True)
    train(tmp_path, model=model, optimizer=optimizer, steps=STEPS, config={"note": "b"})
    result = result_of("compare", tmp_path, golden)
    assert (result["suspects"][0]["step"], result["suspects"][0]["call"]) == (1, "learning_rate")
    assert [(one["name"], one["moves_numerics"]) for one in result["settings"]] == [
        ("optimizer.initial_lr", True),
        ("config.note", False),
    ]


def test_a_run_much_shorter_is_inconclusive(tmp_path, golden):
    train(tmp_path, steps=5)
    result = result_of("compare", tmp_path, golden)
    assert result["verdict"] == "inconclusive"
    assert any("35 of its steps are not in the other run" in text for text in result["warnings"])


def test_steps_narrow_the_curves_and_the_signs(tmp_path, golden):
    train(tmp_path / "short", steps=5)
    result = probeboard.compare(tmp_path / "short", golden, steps=range(4), ranks=0)
    assert (result.verdict, result.warnings) == ("identical", [])
    assert list(result.to_dataframe().columns) == ["step", "0", "1", "2", "3"]
    assert "neither run has step 40" in error_of("compare", golden, golden, "--steps", "3-40")


def test_what_does_not_fit_is_refused(golden, corpus, tmp_path):
    assert "is a monitored run, and" in error_of("compare", golden, corpus("pt26-l0") / "golden")
    assert "--xlsx: it is not" in error_of("compare", golden, golden, "--xlsx", tmp_path / "a.xlsx")


def capture(path, data_seed=0, lr=1e-3, change=lambda model: None, **config):
    change(model := Decoder())
    optimizer = torch.optim.AdamW(model.parameters(), lr)
    with Probe(model, path, config=config) as probe, probe.step():
        loss_of(model, torch.Generator().manual_seed(data_seed)).backward()
        optimizer.step()
    return path


def test_the_settings_of_two_captures(tmp_path, monkeypatch):
    golden = capture(tmp_path / "golden", tag="old", dropout=0.0)
    monkeypatch.setenv("HCCL_DETERMINISTIC", "true")
    target = capture(
        tmp_path / "target",
        1,
        2e-3,
        lambda model: model.head.bias.data.mul_(2),
        tag="new",
        dropout=0.1,
    )
    settings = {one["name"]: one for one in result_of("compare", target, golden)["settings"]}
    assert list(settings) == [
        *("batch.0", "weight.head.bias", "optimizer.lr"),
        *("config.dropout", "env.HCCL_DETERMINISTIC", "config.tag"),
    ]
    assert settings["weight.head.bias"]["error"] == pytest.approx(1, abs=0.3)
    assert " ! optimizer.lr: 0.002 against 0.001\n" in run("compare", target, golden).stdout


def test_weights_that_are_only_rounded_are_no_setting(tmp_path):
    target = capture(tmp_path / "target", change=lambda model: model.bfloat16())
    settings = result_of("compare", target, capture(tmp_path / "golden"))["settings"]
    assert [one["name"] for one in settings if one["name"].startswith(("weight.", "batch."))] == []


def test_a_loss_that_ends_up_apart_is_not_dated_before_its_cause(tmp_path, golden):
    train(tmp_path, steps=STEPS, plant=at(17, lambda model: model.head.weight.data.mul_(0.1)))
    suspects = result_of("compare", tmp_path, golden)["suspects"]
    assert site(suspects[0]) == (17, 0, "head")
    assert min(suspect["step"] for suspect in suspects) == 17
