"""Captures that are killed, damaged, rerun, uploaded live, or have nowhere to go."""

import gc
import shutil
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

from probeboard.collector import Probe
from probeboard.core import capture
from probeboard.core.errors import InputError
from probeboard.readers import find_dump
from tests.support.captures import Net, trace_of, train
from tests.support.cli import error_of, result_of, run
from tests.support.server import free_port, wait_for

CALLS = "step0/rank0/calls.probe"
STUCK = """
import sys, time, torch
from probeboard.collector import Probe
model = torch.nn.Linear(2, 2)
with Probe(torch.nn.Sequential(model), sys.argv[1]) as probe, probe.step():
    model(torch.ones(2))
    print("stuck", flush=True)
    time.sleep(600)
"""


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    return train(tmp_path_factory.mktemp("golden"), tensors=True)


@pytest.fixture
def copy(golden, tmp_path):
    return shutil.copytree(golden, tmp_path / "copy")


def test_a_killed_step_keeps_what_it_did(tmp_path):
    with subprocess.Popen([sys.executable, "-c", STUCK, tmp_path], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            wait_for(lambda: "Module.0.Linear.forward.0" in trace_of(tmp_path).calls.name)
        finally:
            child.kill()
    trace = trace_of(tmp_path)
    assert trace.slots.known.any()
    assert not trace.complete
    assert result_of("overflow", tmp_path)["verdict"] == "inconclusive"


def test_a_step_written_in_many_chunks_reads_the_same(golden, tmp_path, monkeypatch):
    from probeboard.collector.recording.step_file import StepFile

    monkeypatch.setattr(StepFile, "hurry_if_full", StepFile._flush)
    result = result_of("compare", train(tmp_path), golden)
    assert (result["verdict"], result["counts"]["target_only"]) == ("identical", 0)


def test_any_cut_or_flipped_byte_is_noticed(golden, copy):
    whole = (copy / CALLS).read_bytes()
    for at in [*range(30), *np.linspace(30, len(whole) - 1, 40, dtype=int)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            (copy / CALLS).write_bytes(damaged)
            try:
                trace = trace_of(copy)
            except InputError as error:
                assert "calls.probe" in str(error)
            else:
                assert not trace.complete and "calls.probe" in trace.warnings[0], at
    assert result_of("compare", copy, golden)["verdict"] == "inconclusive"


def rewrite(path, edit):
    with path.open("rb") as file:
        chunks = list(capture.read_chunks(file))
    edit(chunks)
    path.write_bytes(capture.MAGIC + b"".join(chunk.encode() for chunk in chunks))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda chunks: chunks[0].fields.update(version=2), "Upgrade Probeboard"),
        (lambda chunks: chunks[1].fields["calls"].pop(), "do not fit together"),
        (lambda chunks: chunks[1].fields["forms"].clear(), "do not fit together"),
        (lambda chunks: chunks[1].fields.update(slots=10**6), "do not fit together"),
    ],
)
def test_records_that_make_no_sense_name_the_file(edit, message, golden, copy):
    rewrite(copy / CALLS, edit)
    with pytest.raises(InputError, match=rf"calls\.probe: .*{message}"):
        trace_of(copy)


def test_what_a_later_release_may_add_is_passed_over(golden, copy):
    def extend(chunks):
        for row in chunks[1].fields["calls"]:
            row.append("new")
        chunks[1].fields["new"] = [1]
        chunks.insert(1, capture.Chunk(b"NEW ", {}))

    rewrite(copy / CALLS, extend)
    assert result_of("compare", copy, golden)["verdict"] == "identical"


def test_a_damaged_tensor_is_never_a_pass(golden, copy):
    tensors = copy / "step0/rank0/tensors.bin"
    tensors.write_bytes(b"\1" + tensors.read_bytes()[1:-100])
    result = result_of("compare", copy, golden)
    assert result["verdict"] == "inconclusive"
    assert "tensors.bin" in result["warnings"][0]


def test_any_part_of_a_capture_can_be_given(golden, copy, tmp_path):
    archive = shutil.make_archive(tmp_path / "packed", "gztar", copy / "step0/rank0")
    for part in (copy / "step0", copy / "step0/rank0", copy / CALLS, archive):
        assert result_of("compare", part, golden)["verdict"] == "identical"
    train(tmp_path / "other")
    assert "several captures" in error_of("overflow", tmp_path)


def test_a_rerun_sets_the_earlier_run_aside(tmp_path):
    train(tmp_path, count=3)
    assert len(find_dump(train(tmp_path)).snapshots) == 1
    (earlier,) = (tmp_path / ".earlier-runs").iterdir()
    assert len(find_dump(earlier).snapshots) == 3


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_warns_once(tmp_path, caplog):
    for step in range(3):
        (tmp_path / f"step{step}/rank0").mkdir(parents=True)
        (tmp_path / f"step{step}/rank0/calls.probe").symlink_to("/dev/full")
    train(tmp_path, count=4)
    assert caplog.text.count("No space left on device") == 1
    assert trace_of(tmp_path, step=3).complete


def test_memory_stays_flat(tmp_path):
    model = torch.nn.Linear(4, 4)

    def held_after(steps):
        for _ in range(steps):
            with probe.step():
                model(torch.randn(4)).sum().backward()
        gc.collect()
        sys._clear_type_cache()
        return tracemalloc.get_traced_memory()[0], threading.active_count()

    with Probe(model, tmp_path) as probe:
        held_after(5)
        tracemalloc.start()
        try:
            (early, threads), (late, later_threads) = held_after(20), held_after(100)
        finally:
            tracemalloc.stop()
    assert late - early < 10_000
    assert later_threads <= threads


def step_counts(server, name):
    runs = server.http.get("/api/v1/runs").json()["items"]
    return [one["steps"] for one in runs if one["name"] == name]


def test_a_run_grows_on_the_server_while_it_trains(server, tmp_path):
    model = Net()
    with Probe(model, tmp_path, server=server.url, name="growing") as probe:
        for count in (1, 2):
            with probe.step():
                model(torch.ones(8)).sum().backward()
            wait_for(lambda count=count: step_counts(server, "growing") == [count])


def test_a_dead_server_warns_once_and_upload_completes_the_run(server, tmp_path, caplog):
    train(tmp_path, count=3, server=f"http://127.0.0.1:{free_port()}", name="late")
    assert len(caplog.records) == 1
    for _ in range(2):
        assert run("upload", tmp_path, "--server", server.url, "--name", "late").exit_code == 0
    assert step_counts(server, "late") == [3]
