"""Runs that grow while they are written."""

import json
import logging
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from probeboard.client import LiveUpload, ServerError
from probeboard.client import live as live_module
from probeboard.store import Store, housekeeping
from tests.support.faults import HELD_STEP, STEPS, write_steps
from tests.support.server import free_port, running_server, wait_for


@pytest.fixture
def folder(tmp_path):
    """Its name, which the run takes, is not another test's."""
    return tmp_path / uuid.uuid4().hex


def publish(live, folder, steps, rank=0, **options):
    write_steps(folder, steps, rank, **options)
    live.publish(*(folder / f"step{step}/rank{rank}/dump.json" for step in steps))


def run_with(server, folder, steps):
    """The one run of that folder, once it has imported that many steps."""

    def imported():
        found = server.client.items("/runs", search=folder.name)
        return [run for run in found if (run["steps"], run["status"]) == (steps, "done")]

    (run,) = wait_for(imported)
    return run


def warnings_of(caplog):
    return [one.getMessage() for one in caplog.records if one.levelno >= logging.WARNING]


def test_a_run_grows_and_is_live_until_it_is_closed(server, folder, caplog):
    live = LiveUpload(folder, server.url)
    publish(live, folder, [0])
    first = run_with(server, folder, 1)
    publish(live, folder, [1, 2])
    grown = run_with(server, folder, 3)
    assert (grown["id"], grown["live"]) == (first["id"], True)
    assert server.client.compare(grown, grown)["result"]["counts"]["matched"] == 6
    live.close()
    assert not server.client.run(grown)["live"]
    assert warnings_of(caplog) == []


def test_a_run_is_compared_with_the_pinned_one_once_it_has_ended(
    server, folder, tmp_path, monkeypatch
):
    golden = server.client.upload(write_steps(tmp_path / "pinned", [1, 2]), project=folder.name)
    server.http.patch(f"/api/v1/runs/{golden['id']}", json={"pinned": True}).raise_for_status()
    monkeypatch.setenv("PROBEBOARD_PROJECT", folder.name)
    live = LiveUpload(folder, server.url)
    publish(live, folder, [1])
    wait_for(lambda: server.client.get("/runs", project=folder.name)["items"][0]["steps"] == 1)
    publish(live, folder, [2], wrong_at=2)
    live.close()
    (comparison,) = wait_for(lambda: list(server.client.items("/comparisons", run=golden["id"])))
    assert server.settled(f"/comparisons/{comparison['id']}")["result"]["suspects"][0]["step"] == 2


@pytest.mark.parametrize("event", ["compared", "moved", "killed", "resumed"])
def test_a_live_run_always_gets_a_comparison_of_all_its_steps(
    server, folder, tmp_path, monkeypatch, event
):
    project = uuid.uuid4().hex
    golden = server.client.upload(write_steps(tmp_path / "pinned", [1, 2]), project=project)
    server.http.patch(f"/api/v1/runs/{golden['id']}", json={"pinned": True}).raise_for_status()
    monkeypatch.setenv("PROBEBOARD_PROJECT", "" if event == "moved" else project)
    live = LiveUpload(folder, server.url)
    publish(live, folder, [1])
    run = run_with(server, folder, 1)
    comparisons = lambda: list(server.client.items("/comparisons", run=run["id"]))  # noqa: E731
    if event == "compared":
        server.client.compare(run, golden)
    elif event == "moved":
        server.http.patch(f"/api/v1/runs/{run['id']}", json={"project": project})
    elif event == "resumed":
        live.close()
        wait_for(comparisons)
        live = LiveUpload(folder, server.url)
    publish(live, folder, [2], wrong_at=2)
    run_with(server, folder, 2)
    if event == "killed":  # its last heartbeat lapses, and the janitor comes round
        store = Store(server.data, server.database)
        with store.database.writing() as connection:
            connection.exec_driver_sql("UPDATE jobs SET live_until = 1 WHERE live_until > 0")
        housekeeping.finish_live_runs(store)
    else:
        live.close()
    blamed = lambda one: one["result"] and [it["step"] for it in one["result"]["suspects"]]  # noqa: E731
    wait_for(lambda: [2] in map(blamed, comparisons()))
    live.close()
    server.client.upload(folder, notify=print)
    assert len(comparisons()) == (2 if event == "compared" else 1)


def test_the_import_of_a_growing_run_cannot_be_cancelled(server, faults, folder):
    live = LiveUpload(folder, server.url)
    publish(live, folder, [0])
    run = run_with(server, folder, 1)
    with faults.holding(server) as held:
        publish(live, folder, [HELD_STEP])
        live.close()
        held()
        assert server.http.post(f"/api/v1/runs/{run['id']}/cancel").status_code == 409
    assert run_with(server, folder, 2)["growing"]


def test_ranks_fill_one_run(server, folder, caplog):
    def train(rank):
        live = LiveUpload(folder, server.url)
        for step in range(3):
            publish(live, folder, [step], rank)
        live.close()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(train, range(6)))
    run = run_with(server, folder, 3)
    assert (run["ranks"], run["values"], warnings_of(caplog)) == (6, 36, [])


def test_ranks_with_no_shared_folder_join_by_key(server, folder, tmp_path):
    for rank, place in enumerate([folder, tmp_path / "other-node"]):
        live = LiveUpload(place, server.url, key=folder.name)
        publish(live, place, [0], rank)
        live.close()
    assert run_with(server, folder, 1)["ranks"] == 2


def test_a_later_upload_completes_the_run_with_only_what_is_missing(server, folder):
    live = LiveUpload(folder, server.url)
    publish(live, folder, range(5))
    live.close()
    begun, sent = run_with(server, folder, 5), []
    write_steps(folder, [5])
    run = server.client.upload(folder, progress=lambda *sizes: sent.append(sizes))
    assert (run["id"], run["values"], len(sent)) == (begun["id"], 12, 1)
    assert server.client.upload(folder, progress=pytest.fail)["values"] == 12


def test_only_the_published_part_of_a_growing_file_is_sent(server, folder):
    live = LiveUpload(folder, server.url)
    publish(live, folder, [0])
    log, lines = folder / "log.csv", [f"{n},".encode() * 900 for n in range(3)]
    held = server.data / "runs" / str(run_with(server, folder, 1)["id"]) / "growing" / log.name
    with log.open("ab", buffering=0) as file:
        for count, line in enumerate(lines, 1):
            file.write(line)
            live.publish(log)
            wait_for(lambda: held.exists() and held.read_bytes() == b"".join(lines[:count]))  # noqa: B023
        live.publish(log)
        file.write(b"half a li")
    live.close()
    assert held.read_bytes() == b"".join(lines)


def test_a_step_that_was_uploaded_cut_off_is_imported_again(server, folder):
    LiveUpload(folder, server.url).close()
    path = write_steps(folder, [0, 1]) / "step1/rank0/dump.json"
    whole = path.read_bytes()
    path.write_bytes(whole[:-40])
    run = server.client.upload(folder)
    comparison = server.client.compare(run, run)
    assert (run["values"], comparison["result"]["verdict"]) == (2, "inconclusive")
    path.write_bytes(whole)
    run = server.client.upload(folder)
    assert (run["values"], run["warnings"]) == (4, [])
    assert server.settled(f"/comparisons/{comparison['id']}")["result"]["verdict"] == "identical"


@pytest.mark.parametrize("padding", ["", " " * 9])
def test_a_rewritten_file_is_not_spliced_onto_the_old_one(server, folder, padding):
    LiveUpload(folder, server.url).close()
    path = write_steps(folder, [1]) / "step1/rank0/dump.json"
    server.client.upload(folder)
    path.write_text(path.read_text().replace("relu", "tanh") + padding)
    with pytest.raises(ServerError, match=r"dump\.json: it differs .* delete its upload\.json"):
        server.client.upload(folder)


def test_a_bad_step_is_named_and_holds_back_no_other(server, folder):
    live = LiveUpload(folder, server.url)
    publish(live, folder, [0])
    path = write_steps(folder, [1]) / "step1/rank0/dump.json"
    path.write_text(json.dumps({"data": {"Torch.add.0.forward": 3}}))
    live.publish(path)
    publish(live, folder, [2])
    live.close()
    run = run_with(server, folder, 2)
    assert (run["status"], run["values"]) == ("done", 4)
    assert "step1/rank0/dump.json" in run["warnings"][0]
    result = server.client.compare(run, run)["result"]
    assert (result["verdict"], result["warnings"]) == ("inconclusive", run["warnings"])


def test_an_analysis_resumes_rightly_after_its_run_has_grown(server, faults, folder, tmp_path):
    golden = server.client.upload(write_steps(tmp_path / "golden", [7, *STEPS]))
    live = LiveUpload(folder, server.url)
    publish(live, folder, STEPS)
    run = run_with(server, folder, len(STEPS))
    with faults.holding(server) as held:
        path = f"/comparisons/{server.client.compare(run, golden, wait=False)['id']}"
        worker = held()
        publish(live, folder, [7], wrong_at=7)  # it sorts before the tasks that are done
        run_with(server, folder, len(STEPS) + 1)
        psutil.Process(worker).kill()
    live.close()
    assert [one["step"] for one in server.settled(path)["result"]["suspects"]] == [7]
    compared = [one["step"] for one in server.client.items(f"{path}/snapshots")]
    assert compared == [7, *STEPS]


def test_a_deleted_run_is_not_made_again(server, folder, caplog):
    live = LiveUpload(folder, server.url)
    publish(live, folder, [0])
    server.client.delete_run(run_with(server, folder, 1))
    publish(live, folder, [1])
    live.close()
    (warning,) = warnings_of(caplog)
    assert "was deleted" in warning
    assert list(server.client.items("/runs", search=folder.name)) == []


def test_a_dead_server_warns_once_and_the_run_is_completed_later(server, folder, caplog):
    live = LiveUpload(folder, f"127.0.0.1:{free_port()}", f"named {folder.name}")
    publish(live, folder, [0])
    wait_for(lambda: warnings_of(caplog))
    publish(live, folder, [1])
    live.close()
    (warning,) = warnings_of(caplog)
    assert f"probeboard upload {folder} --server" in warning
    run = server.client.upload(folder)
    assert (run["name"], run["steps"]) == (f"named {folder.name}", 2)


def test_closing_gives_up_on_a_server_that_never_answers(folder, caplog, monkeypatch):
    monkeypatch.setattr(live_module, "_SHORT_PATIENCE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        live = LiveUpload(folder, f"127.0.0.1:{silent.getsockname()[1]}")
        publish(live, folder, [0])
        live.close()
        (warning,) = warnings_of(caplog)
    assert "does not answer" in warning


def test_steps_wait_for_a_server_that_starts_late(folder, tmp_path, caplog):
    port = free_port()
    live = LiveUpload(folder, f"127.0.0.1:{port}")
    publish(live, folder, [0, 1])
    wait_for(lambda: warnings_of(caplog))
    with running_server(tmp_path / "data", "--port", port, "--workers", 1) as server:
        run_with(server, folder, 2)
        live.close()
    assert len(warnings_of(caplog)) == 1
