"""Servers that are killed, lose their database, or fill their disk."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from probeboard.client import Client, ServerError, upload
from tests.support.cli import result_of
from tests.support.faults import HELD_STEP, STEPS, write_steps
from tests.support.postgres import running_postgres
from tests.support.programs import small_disk
from tests.support.server import running_server, wait_for

VALUES = 2 * len(STEPS)
BEFORE_THE_HOLD = STEPS.index(HELD_STEP)


def test_a_server_killed_at_every_stage_loses_nothing(new_database, faults, tmp_path, monkeypatch):
    data = tmp_path / "data"
    start = partial(
        running_server, data, "--workers", 1, database=new_database(), env=faults.environment
    )
    target = write_steps(tmp_path / "target", wrong_at=STEPS[1])
    golden = write_steps(tmp_path / "golden")
    monkeypatch.setattr(upload, "PACK_BYTES", 1000)

    with start() as server, pytest.raises(ServerError, match="cannot be reached"):
        Client(server.url, retries=0).upload(target, progress=lambda *_: kill(server))

    with faults.holding() as held, start() as server:
        assert server.client.runs() == []
        sent = []
        run = server.client.upload(target, wait=False, progress=lambda n, _: sent.append(n))
        assert sent[0] == 2000
        held()
        (scratch,) = (data / "scratch").glob("*.lock")
        kill(server)
    strays = [data / "runs" / "77", scratch.with_suffix("")]
    for stray in strays:
        write_steps(stray)

    with start() as server:
        left = server.client.run(run)
        assert left["status"] != "done"
        assert left["progress"]["done"] >= BEFORE_THE_HOLD
        assert server.settled(f"/runs/{run['id']}")["values"] == VALUES
        wait_for(lambda: not any(stray.exists() for stray in strays))
        trusted = server.client.upload(golden)
        with faults.holding(server) as held:
            path = f"/comparisons/{server.client.compare(run, trusted, wait=False)['id']}"
            held()
            kill(server)

    with start() as server:
        assert server.settled(path)["result"] == result_of("compare", target, golden)
        assert len(list(server.client.items(f"{path}/snapshots"))) == len(STEPS)


def kill(server):
    server.process.kill()
    server.process.wait()


def test_servers_share_a_database_and_outlast_its_crash(faults, tmp_path):
    with running_postgres() as postgres:
        start = partial(
            running_server,
            *(tmp_path / "data", "--workers", 1),
            database=postgres.new_database(),
            env=faults.environment,
        )
        with start() as first, faults.holding() as held:
            run = first.client.upload(write_steps(tmp_path / "run"), wait=False)
            held()
            postgres.crash()
            assert first.http.get("/healthz").status_code == 503
            postgres.start()
            assert first.client.run(run)["progress"]["done"] == BEFORE_THE_HOLD
            with start() as second:
                faults.release()
                assert second.settled(f"/runs/{run['id']}")["values"] == VALUES
                asked = [one.client.compare(run, run, wait=False) for one in (first, second) * 3]
                first.process.terminate()
                assert first.process.wait() == 0
                for comparison in asked:
                    result = second.settled(f"/comparisons/{comparison['id']}")["result"]
                    assert result["counts"]["matched"] == VALUES


def test_a_full_disk_refuses_uploads_and_holds_jobs_until_there_is_room(faults, tmp_path):
    data = tmp_path / "data"
    refused = write_steps(tmp_path / "refused", range(3))

    with running_server(
        data, "--workers", 1, launcher=small_disk(data, "8m"), env=faults.environment
    ) as server:
        filler = Path(f"/proc/{server.process.pid}/root{data}/filler")
        with faults.holding() as held:
            run = server.client.upload(write_steps(tmp_path / "run"), wait=False)
            held()
            with suppress(OSError), filler.open("wb", buffering=0) as file:
                while file.write(bytes(4096)):
                    pass
        with pytest.raises(ServerError, match=r"No space left|disk is full") as refusal:
            server.client.upload(refused)
        assert refusal.value.status == 507
        (waiting,) = server.client.runs()
        assert waiting["status"] in ("queued", "running")
        filler.unlink()
        assert server.settled(f"/runs/{run['id']}")["values"] == VALUES
        assert server.client.upload(refused)["steps"] == 3
