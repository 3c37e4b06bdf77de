"""Jobs whose workers die, whose runs go away, or that are cancelled."""

import os
import signal

import psutil
import pytest

from probeboard.client import JobError
from tests.support.faults import FATAL_STEP, HELD_STEP, STEPS, write_steps
from tests.support.server import wait_for


@pytest.fixture
def run(server, tmp_path):
    return server.client.register(write_steps(tmp_path / "run"))


def test_a_cancelled_comparison_keeps_nothing(server, faults, run):
    with faults.holding(server) as held:
        path = f"/comparisons/{server.client.compare(run, run, wait=False)['id']}"
        held()
        wait_for(lambda: server.client.get(path)["progress"]["done"])
        assert server.http.post(f"/api/v1{path}/cancel").json()["status"] == "cancelled"
    server.client.overflow(run)  # by its end, the cancelled tasks have had their chance to write
    assert list(server.client.items(f"{path}/snapshots")) == []
    assert server.http.post(f"/api/v1{path}/cancel").status_code == 409


def test_a_comparison_waits_for_its_imports(server, faults, run, tmp_path):
    with faults.holding(server) as held:
        target = server.client.upload(write_steps(tmp_path / "t", wrong_at=HELD_STEP), wait=False)
        held()
        path = f"/comparisons/{server.client.compare(target, run, wait=False)['id']}"
        assert server.client.run(target)["status"] == "running"
        assert server.client.get(path)["status"] == "queued"
    assert server.settled(path)["result"]["suspects"][0]["step"] == HELD_STEP


def test_a_job_outlives_its_worker(server, faults, tmp_path):
    with faults.holding(server) as held:
        run = server.client.upload(write_steps(tmp_path / "outlives"), wait=False)
        os.kill(held(), signal.SIGKILL)
    run = server.settled(f"/runs/{run['id']}")
    assert (run["status"], run["values"]) == ("done", 2 * len(STEPS))


def test_a_task_that_kills_every_worker_fails_only_its_own_job(server, faults, tmp_path):
    with faults.holding(server) as held:
        bystander = server.client.upload(write_steps(tmp_path / "bystander"), wait=False)
        worker = held()
        fatal = server.client.upload(write_steps(tmp_path / "fatal", [FATAL_STEP]), wait=False)
        path = f"/runs/{fatal['id']}"
        wait_for(lambda: not psutil.pid_exists(worker))
    assert "died 3 times" in server.settled(path)["error"]
    assert server.settled(f"/runs/{bystander['id']}")["values"] == 2 * len(STEPS)


def test_deleting_a_run_under_its_import_leaves_nothing(server, faults, run, tmp_path):
    with faults.holding(server) as held:
        doomed = server.client.upload(write_steps(tmp_path / "doomed"), wait=False)
        held()
        server.client.delete_run(doomed)
    assert server.client.compare(run, run)["result"]["verdict"] == "identical"
    assert server.http.get(f"/api/v1/runs/{doomed['id']}").status_code == 404
    assert not (server.data / "runs" / str(doomed["id"])).exists()


def test_deleting_a_run_under_a_comparison_spares_the_other(server, faults, run, tmp_path):
    doomed = server.client.upload(write_steps(tmp_path / "compared"))
    with faults.holding(server) as held:
        comparison = server.client.compare(doomed, run, wait=False)
        held()
        server.client.delete_run(doomed)
    assert server.client.compare(run, run)["result"]["verdict"] == "identical"
    assert server.http.get(f"/api/v1/comparisons/{comparison['id']}").status_code == 404


def test_a_dump_that_vanishes_fails_its_job_with_the_reason(server, run, tmp_path):
    (tmp_path / "run").rename(tmp_path / "moved")
    with pytest.raises(JobError, match="run: there is no such file or folder"):
        server.client.overflow(run)
