"""Replaying dumps, and exporting a call as a script."""

import json
import runpy
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from probeboard.collector import Probe
from probeboard.readers import find_dump
from probeboard.replay.inputs import made_up_values
from tests.support.cli import error_of, result_of, run
from tests.support.kernels import Broken, checked, checks_in, named, one_element, scaled, training


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("capture"), training(steps=0)()
    with Probe(model, folder, tensors=True) as probe, probe.step():
        model(torch.randint(50, (2, 8))).sum().backward()
    return folder


def exit_status_of(script, monkeypatch, broken=None):
    monkeypatch.setattr(sys, "argv", [str(script)])
    with pytest.raises(SystemExit) as end, broken or nullcontext():
        runpy.run_path(str(script), run_name="__main__")
    return end.value.code


@pytest.mark.parametrize("case", ["pt26-l1", "pt8-stats", "pt1-stats"])
def test_msprobe_dumps_replay_from_their_statistics(corpus, tmp_path, case):
    result = result_of("replay", corpus(case) / "golden", tmp_path)
    assert result["verdict"] == "clean"
    assert [one.origin for one in checks_in(tmp_path) if one.excuse == "not_replayed"] == []


def test_a_capture_replays_forward_and_backward(capture, tmp_path):
    with Broken("aten.native_layer_norm_backward", scaled(1.001)):
        result = result_of("replay", capture, tmp_path)
    suspect = result["suspects"][0]
    assert named(result) == ["aten.native_layer_norm_backward"]
    assert (suspect["module"], suspect["phase"]) == ("block.norm1", "backward")


@pytest.mark.parametrize("save", ["none", "all"])
def test_a_check_replays_elsewhere(tmp_path, save):
    original = checked(tmp_path / "here", training(), save=save)
    with Broken("aten.mm", scaled(1.001)):
        result = result_of("replay", tmp_path / "here", tmp_path / "there")
    assert named(result) == ["aten.mm"]
    assert result["calls"]["passed"] + result["calls"]["failed"] == original["calls"]["passed"]


def test_made_up_inputs_match_their_statistics(corpus):
    trace = find_dump(corpus("pt26-l1") / "golden").snapshots[0].read()
    slots = trace.slots
    for slot in np.flatnonzero((slots.size > 100) & (slots.dtype == "float32") & ~slots.masked)[
        :50
    ]:
        values, (highest, lowest, _, norm) = made_up_values(trace, slot), slots.statistics[slot]
        assert (values.max(), values.min()) == (highest, lowest)
        assert np.linalg.norm(values) == pytest.approx(norm, rel=0.15)


def test_an_interrupted_replay_carries_on(capture, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    def calls(folder):
        return [(one.name, one.origin, one.status) for one in checks_in(folder)]

    result_of("replay", capture, tmp_path / "whole")
    with Broken("aten.gelu", interrupt):
        assert run("replay", capture, tmp_path / "cut").exit_code == 130
    assert result_of("ops", tmp_path / "cut")["verdict"] == "inconclusive"
    with Broken("aten.embedding", interrupt):  # it came before, and is not run again
        assert result_of("replay", capture, tmp_path / "cut")["verdict"] == "clean"
    assert calls(tmp_path / "cut") == calls(tmp_path / "whole")
    assert "other than this replay" in error_of(
        "replay", capture, tmp_path / "cut", "--include", "x"
    )


def test_a_call_that_kills_the_process_twice_is_passed_over(capture, tmp_path):
    def die(*_):
        raise SystemExit(139)

    with Broken("aten.gelu", die):
        codes = [run("replay", capture, tmp_path).exit_code for _ in range(3)]
    assert codes == [139, 139, 0]


@pytest.mark.parametrize(
    "name",
    [
        "Torch.save",
        "Torch.from_file",
        "Tensor.apply_",
        "Aten.from_file",
        "Functional.warnings",
        "os.system",
    ],
)
def test_a_dump_names_only_operators(tmp_path, name):
    victim = tmp_path / "written"
    arguments = [{"type": "str", "value": str(victim)}] * 2
    record = {"input_args": arguments, "input_kwargs": {}, "output": []}
    (tmp_path / "dump.json").write_text(json.dumps({"data": {f"{name}.0.forward": record}}))
    assert (
        result_of("replay", tmp_path / "dump.json", tmp_path / "out")["verdict"] == "inconclusive"
    )
    assert "not an operator" in checks_in(tmp_path / "out")[0].detail
    assert not victim.exists()


def test_what_cannot_be_replayed_is_refused(corpus, capture, tmp_path):
    assert "only PyTorch" in error_of("replay", corpus("ms26-stats") / "target", tmp_path / "a")
    assert "no operator" in error_of("replay", corpus("pt26-l0") / "target", tmp_path / "b")
    assert "cannot be used" in error_of("replay", capture, tmp_path / "c", "--device", "abacus")


@pytest.mark.parametrize(
    ("dtype", "operator", "spoil"),
    [
        (torch.bfloat16, "aten.mm", one_element),
        (torch.float32, "aten.native_layer_norm_backward", scaled(1.001, 2)),
        (torch.float32, "aten.div_", scaled(1.001)),
    ],
)
def test_a_reproducer_fails_only_with_the_broken_kernel(
    tmp_path, monkeypatch, dtype, operator, spoil
):
    checked(tmp_path / "check", training(dtype=dtype), Broken(operator, spoil))
    script = run("reproduce", tmp_path / "check", tmp_path / "out").stdout.strip()
    assert "probeboard" not in (tmp_path / "out/reproduce.py").read_text()
    assert exit_status_of(script, monkeypatch) == 0
    assert exit_status_of(script, monkeypatch, Broken(operator, spoil)) == 1


@pytest.mark.parametrize(
    ("phase", "operator"), [("forward", "gelu"), ("backward", "gelu_backward")]
)
def test_a_comparisons_suspect_is_exported(capture, tmp_path, monkeypatch, phase, operator):
    def spoil(result, *_):
        return result * (1.01 if result.dtype == torch.float32 else 1)

    script = run(
        "reproduce", capture, tmp_path, "--call", f"Functional.gelu.0.{phase}"
    ).stdout.strip()
    assert exit_status_of(script, monkeypatch) == 0
    assert exit_status_of(script, monkeypatch, Broken(f"aten.{operator}", spoil)) == 1


def test_a_reproducer_needs_tensors(corpus, tmp_path):
    dump = corpus("pt26-l1") / "target"
    assert "were not saved" in error_of("reproduce", dump, tmp_path, "--call", "Functional.linear")
    assert "Give --call" in error_of("reproduce", dump, tmp_path)
