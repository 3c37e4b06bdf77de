"""`probeboard doctor` passes on sound devices, and fails on each kind of broken one."""

import io
import json
import sys
from contextlib import contextmanager, redirect_stdout
from unittest.mock import patch

import pytest
import torch

from probeboard.collector import command
from probeboard.collector.doctor import checks, trial
from probeboard.collector.pytorch import device, streams
from probeboard.collector.summaries import pieces
from tests.support.npu import on_npu
from tests.support.npu.runtime import CARD

NO_FLOAT64 = "there is no float64 on the card"


@contextmanager
def quick():
    with (
        patch.object(pieces, "MAX_ELEMENTS", 1 << 19),
        patch.multiple(checks, _PAUSE_SECONDS=0, _TIMED_STEPS=1),
        patch.dict("os.environ"),
    ):
        yield


def doctor(*flags):
    with quick(), redirect_stdout(io.StringIO()) as printed:
        return command.main(["doctor", *flags]), printed.getvalue()


def with_status(report, status):
    return [check["name"] for check in report["checks"] if check["status"] == status]


def test_it_passes_on_the_cpu():
    status, text = doctor()
    assert status == 0, text
    assert text.endswith("clean: The collector works on this device.\n")
    assert f"{trial.FAULTY_MODULE} is named" in text
    assert torch.__version__ in text
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("name", ["cuda:7", "npu", "meta", "no-such-device"])
def test_an_absent_device_is_bad_usage(name, capsys):
    assert doctor("--device", name) == (2, "")
    assert f"The device {name} cannot be used" in capsys.readouterr().err


def test_without_torch_it_says_so(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert doctor() == (2, "")
    assert "needs PyTorch" in capsys.readouterr().err


@on_npu
def test_it_passes_on_the_stand_in_with_the_collector_alone():
    with patch.object(trial, "find_spec", lambda _: None):
        status, text = doctor("--json")
    report = json.loads(text)
    assert (status, report["verdict"], report["device"]) == (0, "clean", "npu:0")
    assert (with_status(report, "skipped"), report["warnings"]) == (["statistics in float64"], [])
    CARD.offences.remove(NO_FLOAT64)


@on_npu
def test_a_broken_device_path_fails_it():
    CARD.faults["max"] = lambda highest: highest * 0.99
    few = {name: checks.CHECKS[name] for name in ("statistics in bfloat16", "graph capture")}
    with patch.object(checks, "CHECKS", few):
        status, text = doctor("--device", "npu", "--json")
    report = json.loads(text)
    assert (status, report["verdict"]) == (1, "failed")
    assert with_status(report, "failed") == ["statistics in bfloat16"]
    assert "max is" in report["checks"][0]["detail"]


def scribbling():
    def reduce(self, array, *rest):
        return sound(self, array.data.mul_(1.001) if array.is_floating_point() else array, *rest)

    sound = device._Device.reduce
    return patch.object(device._Device, "reduce", reduce)


def on_the_wrong_stream():
    def start(*arguments):
        with torch.npu.stream(stream):
            return sound(*arguments)

    sound, stream = streams.start, torch.npu.Stream()
    return patch.object(streams, "start", start)


def without_signs():
    return patch.object(device._Card, "signs", lambda _, start, count: torch.ones(count).to("npu"))


def with_a_weak_fingerprint():
    def word_sums(padded):
        return [padded[:4].view(torch.int64)] * 2

    return patch.multiple(device, _word_sums=word_sums, _sums_exactly=bool)


# By check: how to break what it checks, and what it should then say.
BREAKS = {
    "statistics in float16": (without_signs, "large: the sketch is off"),
    "hidden writes": (with_a_weak_fingerprint, "one element changed"),
    "training is unchanged": (scribbling, "the probe changes the bits"),
    "healthy model": (lambda: patch.dict(CARD.faults, silu=lambda x: x * 1.01), "at blocks.0"),
    "planted fault": (lambda: patch.dict(CARD.faults, bmm=lambda x: x * 1.5), "blocks.0 is named"),
    "side stream": (on_the_wrong_stream, "unfinished"),
    "graph capture": (
        lambda: patch.multiple(streams, is_capturing=lambda _: False, _BATCH_JOBS=1),
        "unfinished",
    ),
}


@pytest.mark.parametrize("name", BREAKS)
@on_npu
def test_each_check_can_fail(name):
    broken, symptom = BREAKS[name]
    with broken(), quick(), checks._deterministic():
        outcome = checks._outcome(checks.CHECKS[name], torch.device("npu", 0))
    assert outcome["status"] == "failed" and symptom in outcome["detail"]
    CARD.offences.clear()
