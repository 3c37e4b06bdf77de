"""What a server has acknowledged stays, and what it offers can be trusted."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pytest

from probeboard.client import LiveUpload, ServerError, upload
from probeboard.store import Store, housekeeping
from probeboard.store.backup import copy_tables
from probeboard.store.files import BACKUP_LOCK, size_of
from tests.support.cli import error_of, run
from tests.support.faults import STEPS, write_steps
from tests.support.programs import small_disk
from tests.support.server import running_server, wait_for
from tests.support.uploads import begin, stored


def post_archive(server, path):
    return server.http.post("/api/v1/runs", files={"archive": (path.name, path.read_bytes())})


def large_folder(folder, megabytes):
    folder.mkdir()
    np.save(folder / "x.npy", np.ones(megabytes << 17))
    return folder


@pytest.mark.parametrize("way", ["folder", "archive", "one request", "live"])
def test_files_are_on_disk_once_they_are_acknowledged(server, faults, tmp_path, way):
    dump = write_steps(tmp_path / "synced", [0, 1])
    archive = Path(shutil.make_archive(dump, "tar", dump))
    with faults.watching_syncs() as unsynced:
        if way == "live":
            LiveUpload(dump, server.url).close()
            server.client.upload(dump)
            made = server.client.upload(write_steps(dump, [2]), wait=False)
        elif way == "one request":
            made = post_archive(server, archive).json()
        else:
            made = server.client.upload(dump if way == "folder" else archive, wait=way != "folder")
        files = stored(server, made).values()
        folders = {one for file in files for one in file.parents if server.data in one.parents}
        assert len(files) >= 2
        assert unsynced([*files, *folders]) == []


def test_the_quota_counts_what_is_arriving_and_not_what_was_given_up(
    new_database, own_server, tmp_path, monkeypatch
):
    server = own_server(tmp_path / "data", "--quota", "3MiB", database=new_database())
    first, second = (large_folder(tmp_path / name, 2) for name in ("first", "second"))
    state = begin(server, "cancelled", {"x.npy": 2 << 20}).json()
    assert post_archive(server, first / "x.npy").status_code == 507
    server.http.delete(f"/api/v1/uploads/{state['id']}").raise_for_status()

    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as slow:
        slow.sendall(
            b"POST /api/v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2000000\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\nExpect: 100-continue\r\n\r\n"
        )
        assert b"100 Continue" in slow.recv(100)
        assert begin(server, "crowded out", {"x.npy": 2 << 20}).status_code == 507
    wait_for(lambda: not any((server.data / "uploads").iterdir()))
    form = httpx.Request("POST", server.url, files={"archive": ("x.npy", bytes(4 << 20))})
    headers = {"Content-Type": form.headers["Content-Type"]}
    unannounced = server.http.post("/api/v1/runs", content=iter(form.stream), headers=headers)
    assert unannounced.status_code == 507

    def interrupt(sent, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(upload, "PACK_BYTES", 1 << 20)
    with pytest.raises(KeyboardInterrupt):
        server.client.upload(first, progress=interrupt)
    assert post_archive(server, second / "x.npy").status_code == 201


def test_an_archive_arrives_and_unpacks_within_the_quota(own_server, tmp_path):
    server = own_server(tmp_path / "data", "--quota", "8MiB")
    part = b'--b\r\nContent-Disposition: form-data; name="archive"; filename="x.npy"\r\n\r\n'
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as slow:
        slow.sendall(
            b"POST /api/v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4000000\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n" + part + bytes(3 << 20)
        )
        wait_for(lambda: size_of(server.data / "scratch") > 2 << 20, 20)
    wait_for(lambda: not any((server.data / "uploads").iterdir()))
    assert size_of(server.data / "scratch") == 0

    def packed(megabytes):
        folder = large_folder(tmp_path / f"{megabytes} MB", megabytes)
        return post_archive(server, Path(shutil.make_archive(folder, "zip", folder)))

    assert packed(5).json()["name"] == "5 MB"
    assert "that the server's quota leaves" in packed(4).json()["detail"]
    assert len(server.client.runs()) == 1


def test_runs_that_an_older_database_lacks_are_offered_again(new_database, tmp_path):
    data, url, older = tmp_path / "data", new_database(), Store(tmp_path / "older").database
    start = partial(running_server, data, "--workers", 1, database=url)
    with start() as server:
        server.client.upload(write_steps(tmp_path / "old"))
        with Store(data, url).database.reading() as now, older.writing() as then:
            copy_tables(now, then)
        newer = server.client.upload(write_steps(tmp_path / "newer", [5]), project="port")
        LiveUpload(tmp_path / "live", server.url).close()
        server.client.upload(write_steps(tmp_path / "live", [6, 7]))
    store = Store(data, url)
    with older.reading() as then, store.database.writing() as now:
        copy_tables(then, now)
        if not url:
            now.exec_driver_sql("UPDATE sqlite_sequence SET seq = 1 WHERE name = 'runs'")
    # Before any sweep, a new run takes the id of one that the database has forgotten.
    assert store.add_files("new", "new", write_steps(tmp_path / "new"), None) == newer["id"]

    with (tmp_path / "log").open("w") as log, start(log=log) as server:
        wait_for(lambda: len(list(server.client.items("/set-aside"))) == 2)
        back = [
            server.http.post(f"/api/v1/set-aside/{one['id']}/import").json()
            for one in server.client.items("/set-aside")
        ]
        back = [server.settled(f"/runs/{one['id']}") for one in back]
        assert [(one["name"], one["project"], one["steps"]) for one in back] == [
            ("newer", "port", 1),
            ("live", "default", 2),
        ]
        assert server.client.upload(tmp_path / "live")["id"] == back[1]["id"]
        assert list(server.client.items("/set-aside")) == []
    assert "run 3 (live). Its files are set aside" in (tmp_path / "log").read_text()


def test_a_run_deleted_during_a_backup_is_swept_and_not_set_aside(new_database, tmp_path):
    store = Store(tmp_path / "data", new_database())
    doomed = store.add_files("a", "a", write_steps(tmp_path / "a"))
    with store.files.lock(BACKUP_LOCK):
        store.delete_run(doomed)
        housekeeping.sweep(store)
        assert store.files.runs() == {doomed}
    housekeeping.sweep(store)
    assert (store.files.runs(), list(store.files.aside.iterdir())) == (set(), [])


def test_a_backup_of_the_wrong_or_an_unmounted_folder_fails(new_database, tmp_path):
    data, url = tmp_path / "data", new_database() or ""
    back_up = partial(error_of, "backup", tmp_path / "backup", "--database", url, "--data")
    (tmp_path / "unmounted").mkdir()
    assert "not a data folder" in back_up(tmp_path / "unmounted")
    assert list((tmp_path / "unmounted").iterdir()) == []
    store = Store(data, url)
    assert "it has no runs" in back_up(data)
    store.add_files("kept", "kept", write_steps(tmp_path / "kept"))
    (data / "runs/1/received/step300/rank0/dump.json").unlink()
    assert "missing or cut off: 1 (kept)" in back_up(data)
    shutil.rmtree(data / "runs")
    assert "missing or cut off: 1 (kept)" in back_up(data)
    assert not (tmp_path / "backup").exists()


def test_a_damaged_backup_is_not_restored(new_database, tmp_path):
    Store(tmp_path / "data").add_files("kept", "kept", write_steps(tmp_path / "kept"))
    backup, flags = tmp_path / "backup", ("--database", new_database() or "")
    assert "Runs: 1." in run("backup", backup, "--data", tmp_path / "data").stdout
    subprocess.run(["sha256sum", "--check", "--quiet", "backup.sha256"], cwd=backup, check=True)
    restore = ("restore", backup, "--data", tmp_path / "restored", *flags)
    file = backup / "runs/1/received/step300/rank0/dump.json"
    file.write_text(file.read_text().replace("relu", "tanh"))
    assert "missing or damaged: runs/1/received/step300" in error_of(*restore)
    (backup / "backup.sha256").unlink()  # as the first release wrote it
    (backup / "runs").rename(tmp_path / "runs")
    assert "missing or cut off: 1 (kept)" in error_of(*restore)
    (tmp_path / "runs").rename(backup / "runs")
    assert "Runs: 1." in run(*restore).stdout


@pytest.mark.parametrize("has_reserve", [True, False])
def test_a_full_disk_is_reported_and_runs_can_be_deleted(new_database, tmp_path, has_reserve):
    data = tmp_path / "data"
    flags = ("--workers", 1, "--allow-folder", tmp_path)
    launcher = small_disk(data, "16m")
    with running_server(data, *flags, database=new_database(), launcher=launcher) as server:
        large = server.client.upload(large_folder(tmp_path / "large", 3))
        without_files = server.client.register(write_steps(tmp_path / "in place"))
        disk = Path(f"/proc/{server.process.pid}/root{data}")
        wait_for((disk / "reserve").exists)
        if not has_reserve:
            (disk / "reserve").unlink()
        with suppress(OSError), (disk / "filler").open("wb", buffering=0) as file:
            while file.write(bytes(4096)):
                pass
        assert server.http.get("/healthz").status_code == 507
        if has_reserve:
            server.client.delete_run(without_files)
            assert server.http.get("/healthz").status_code == 507
        server.client.delete_run(large)
        assert server.http.get("/healthz").status_code == 200
        assert len(server.client.runs()) == (0 if has_reserve else 1)


def test_an_export_of_a_run_that_is_deleted_fails_plainly(new_database, tmp_path):
    folder = large_folder(tmp_path / "run", 48)  # more than the sockets hold
    np.save(folder / "y.npy", np.ones(3))
    with (
        (tmp_path / "log").open("w") as log,
        running_server(tmp_path / "data", database=new_database(), log=log) as server,
    ):
        made = server.client.upload(folder)
        path, plain = f"/api/v1/runs/{made['id']}/export.tar", {"Accept-Encoding": "identity"}
        with server.http.stream("GET", path, headers=plain) as download:
            server.client.delete_run(made)
            with pytest.raises(httpx.RemoteProtocolError):
                download.read()
        with pytest.raises(ServerError, match="no run"):
            server.client.export_run(made, tmp_path / "run.tar")
    assert "An export is cut off" in (logged := (tmp_path / "log").read_text())
    assert "Traceback" not in logged


def test_an_old_sqlite_works_or_is_refused_at_the_start(faults, own_server, tmp_path):
    old = faults.environment | {"TEST_SQLITE_VERSION": "3.26.0"}
    server = own_server(tmp_path / "data", "--workers", 1, env=old)
    made = server.client.upload(write_steps(tmp_path / "run"))
    assert server.client.compare(made, made)["result"]["counts"]["matched"] == 2 * len(STEPS)
    refused = subprocess.run(
        [sys.executable, "-m", "probeboard.cli", "serve", "--port", "0", "--data", tmp_path / "x"],
        env=os.environ | old | {"TEST_SQLITE_VERSION": "3.7.17"},
        capture_output=True,
        text=True,
    )
    assert refused.returncode == 2
    assert "SQLite 3.7.17, and Probeboard needs 3.9" in refused.stderr


def test_a_stale_change_overwrites_nobodys_note_or_tags(server, tmp_path):
    path = f"/api/v1/runs/{server.client.upload(write_steps(tmp_path / 'noted', [0]))['id']}"

    def note(**fields):
        call = {"step": 0, "rank": 0, "call": "Torch.relu.0.forward"}
        return server.http.patch(f"{path}/notes", json=call | fields).status_code

    assert note(text="a colleague's", was={"text": [""]}) == 204
    assert note(mark="ignore", was={"mark": [None]}) == 204
    assert note(text="mine", was={"text": [""]}) == 409
    assert note(mark="expected", was={"mark": [None]}) == 409
    (held,) = server.http.get(f"{path}/notes").json()["items"]
    assert (held["mark"], held["text"]) == ("ignore", "a colleague's")

    assert server.http.patch(path, json={"tags": ["b", "a"], "was": {"tags": []}}).is_success
    stale = server.http.patch(path, json={"tags": ["c"], "name": "x", "was": {"tags": []}})
    assert (stale.status_code, '["a", "b"]' in stale.json()["detail"]) == (409, True)
    assert server.http.get(path).json()["name"] == "noted"
