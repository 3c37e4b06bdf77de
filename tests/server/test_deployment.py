"""docker-compose.yml: a server on Postgres, a Dask scheduler and two workers."""

import shutil
import subprocess

import psutil
import pytest
import yaml

from probeboard.jobs.cluster import Cluster, SchedulerLostError
from tests.support import compose
from tests.support.cli import error_of, result_of
from tests.support.faults import FATAL_STEP, STEPS, write_steps
from tests.support.programs import find_program
from tests.support.server import wait_for


@pytest.fixture(scope="module")
def deployed(postgres, faults, tmp_path_factory):
    data = tmp_path_factory.mktemp("deployed")
    with compose.deployment(postgres, data, faults.environment) as deployed:
        deployed.scheduler_process = deployed.start("scheduler")
        for _ in range(2):
            deployed.start("worker")
        yield deployed


@pytest.fixture(scope="module")
def team(deployed):
    return deployed.start_server()


def test_compose_takes_the_file_only_with_a_password(tmp_path):
    command = [find_program("docker-compose"), "config"]
    shutil.copy(compose.FILE, tmp_path)
    (tmp_path / ".env").write_text("")
    refusal = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert refusal.returncode
    assert "set POSTGRES_PASSWORD" in refusal.stderr
    (tmp_path / ".env").write_text("POSTGRES_PASSWORD=given")
    services = yaml.safe_load(subprocess.check_output(command, cwd=tmp_path))["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["server"]
    assert all("healthcheck" in service for service in services.values())


def test_the_server_gives_the_local_results(team, corpus):
    assert team.http.get("/api/v1/runs").status_code == 401
    paths = [corpus("pt26-dist-nan") / side for side in ("target", "golden")]
    target, golden = map(team.client.upload, paths)
    assert team.client.compare(target, golden)["result"] == result_of("compare", *paths)
    assert team.client.overflow(target)["result"] == result_of("overflow", paths[0])
    assert psutil.Process(team.process.pid).children() == []


def test_the_command_gives_the_local_result(deployed, corpus, monkeypatch):
    monkeypatch.chdir(corpus("pt26-dist-nan"))
    remote = result_of("compare", "target", "golden", "--scheduler", deployed.scheduler)
    assert remote == result_of("compare", "target", "golden")


def test_a_bad_scheduler_address_is_named(corpus):
    dump = corpus("pt26-dist-nan") / "golden"
    assert "ftp://x: it is no scheduler" in error_of(
        "compare", dump, dump, "--scheduler", "ftp://x"
    )


def test_a_job_outlives_a_worker(team, faults, tmp_path):
    with faults.holding(team) as held:
        run = team.client.upload(write_steps(tmp_path / "run"), wait=False)
        psutil.Process(held()).kill()
    assert team.settled(f"/runs/{run['id']}")["values"] == 2 * len(STEPS)


def test_a_task_that_kills_every_worker_fails_its_job(team, tmp_path):
    fatal = team.client.upload(write_steps(tmp_path / "fatal", [FATAL_STEP]), wait=False)
    assert team.client.upload(write_steps(tmp_path / "sound"))["values"] == 2 * len(STEPS)
    assert "died 3 times" in team.settled(f"/runs/{fatal['id']}")["error"]


def test_jobs_wait_for_a_scheduler_that_was_killed(deployed, team, faults, tmp_path):
    with faults.holding(team) as held:
        run = team.client.upload(write_steps(tmp_path / "waits"), wait=False)
        held()
        deployed.scheduler_process.kill()
    assert "scheduler cannot be reached" in wait_for(lambda: team.client.run(run)["error"])
    deployed.start("scheduler")
    deployed.start("worker")
    assert team.settled(f"/runs/{run['id']}")["values"] == 2 * len(STEPS)


def test_a_scheduler_that_dies_with_a_result_on_its_way_is_lost_and_no_bug(deployed, monkeypatch):
    from distributed import Client
    from distributed.comm import CommClosedError

    def gather(*_, **__):
        raise CommClosedError("Stream is closed")

    with Cluster(deployed.scheduler) as cluster:
        with pytest.raises(FileNotFoundError):  # a task's own error stays what it is
            cluster.submit(open, "/no/such/file").result()
        monkeypatch.setattr(Client, "_gather", gather)
        with pytest.raises(SchedulerLostError):
            cluster.submit(abs, -1).result()
