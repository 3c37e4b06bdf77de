"""A second machine replays a run's steps as they arrive."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import torch

import probeboard
from probeboard.collector import Probe
from probeboard.compat.pytorch import PrecisionDebugger
from probeboard.replay import FolderRun, ServerRun, follow
from tests.support.captures import Block
from tests.support.cli import error_of, result_of
from tests.support.kernels import Broken, named, scaled
from tests.support.server import running_server, wait_for


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("data"), "--workers", 1) as running:
        yield running


@pytest.mark.parametrize("through", ["server", "folder"])
def test_online_run_ut_is_checked_step_by_step(through, server, tmp_path, monkeypatch):
    if through == "server":
        keys = {"host": "127.0.0.1", "port": urlsplit(server.url).port}
        run = ServerRun(server.url, "online")
    else:
        keys, run = {"nfs_path": str(tmp_path / "shared")}, FolderRun(tmp_path / "shared")
    config = {"task": "tensor", "step": ["0-1"], "tensor": {"online_run_ut": True, **keys}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(PrecisionDebugger, "_instance", None)
    debugger = PrecisionDebugger(tmp_path / "config.json", dump_path=tmp_path / "online")
    report, said = tmp_path / "report", []

    def second_machine():
        with Broken("aten.gelu", scaled(1.01)):
            follow(run, report, "cpu", (), (), None, said.append)

    def train():
        debugger.start()
        Block()(torch.randn(2, 8)).sum().backward()
        debugger.stop()
        debugger.step()

    pool = ThreadPoolExecutor(1)
    following = pool.submit(second_machine)
    try:
        wait_for(lambda: said or following.done())
        train()
        wait_for(lambda: len(said) == 2 or following.done())
        assert said[1:] == ["Replayed step 0 rank 0: 1 calls failed."]
        assert not following.done()
        train()
    finally:
        debugger._close()
    following.result(60)
    assert said[2:] == ["Replayed step 1 rank 0: 1 calls failed."]
    assert named(result_of("ops", report)) == ["aten.gelu"]


@pytest.mark.parametrize(("dies", "verdict"), [(False, "clean"), (True, "inconclusive")])
def test_the_report_of_a_run_that_died_is_no_pass(dies, verdict, server, tmp_path):
    model = Block()
    with suppress(KeyError), Probe(model, tmp_path / verdict, server=server.url) as probe:
        for _ in range(3):
            with probe.step():
                model(torch.ones(8))
        if dies:
            raise KeyError
    words = ("replay", verdict, tmp_path / "report", "--server", server.url)
    assert result_of(*words)["verdict"] == verdict
    assert len(list(tmp_path.glob("report/step*"))) == 3
    assert "Choose a new folder" in error_of(*words, "--include", "gelu")


def test_a_replay_that_stops_between_steps_is_no_pass_until_it_carries_on(tmp_path):
    model = Block()
    with Probe(model, tmp_path / "dump") as probe:
        for _ in range(2):
            with probe.step():
                model(torch.ones(8))

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        follow(FolderRun(tmp_path / "dump"), tmp_path / "report", "cpu", (), (), None, interrupt)
    assert probeboard.check_operators(tmp_path / "report").verdict == "inconclusive"
    words = ("replay", tmp_path / "dump", tmp_path / "report", "--follow")
    assert result_of(*words)["verdict"] == "clean"
