"""The resumable protocol."""

import json
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from probeboard.client import upload
from probeboard.core.packs import CHECKSUM_HEADER, Piece, build_pack, checksum
from tests.support.cli import error_of, run
from tests.support.dumps import only
from tests.support.faults import STEPS, write_steps
from tests.support.uploads import begin, send


def test_an_interrupted_upload_sends_only_the_rest(server, corpus, monkeypatch):
    monkeypatch.setattr(upload, "PACK_BYTES", 10_000)
    path, resumed = corpus("ms26-tensor") / "golden", []

    def interrupt(sent, total):
        if sent >= 30_000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        server.client.upload(path, "interrupted", progress=interrupt)
    made = server.client.upload(path, "interrupted", progress=lambda sent, _: resumed.append(sent))
    assert resumed[0] == 40_000
    whole = server.client.upload(path, "whole")
    assert server.client.compare(made, whole)["result"]["verdict"] == "identical"
    assert server.client.upload(path, "interrupted")["id"] == made["id"]


def test_bad_packs_and_early_commits_are_refused(server):
    state = begin(server, "packs", {"dump.json": 8}).json()
    assert send(server, state, Piece(0, 0, 4), b"1234", crc="00000000").status_code == 422
    assert send(server, state, Piece(0, 4, 4), b"5678").status_code == 409
    assert send(server, state, Piece(0, 0, 9), b"123456789").status_code == 422
    assert send(server, state, Piece(0, 0, 4), b"1234").status_code == 204
    assert send(server, state, Piece(0, 0, 4), b"1234").status_code == 204
    assert server.http.post(f"/api/v1/uploads/{state['id']}/commit").status_code == 409
    assert begin(server, "packs", {"dump.json": 8}).json()["missing"] == [{"file": 0, "offset": 4}]


@pytest.mark.parametrize("sizes", [{"../a": 1}, {"/a": 1}, {"a": 1, "a/b": 1}, {"a": -1}])
def test_bad_manifests_are_refused(server, sizes):
    assert begin(server, "manifest", sizes).status_code == 422


def test_the_command_keeps_the_step_and_rank_of_one_file(server, corpus):
    path = only(corpus("pt26-dist-nan") / "golden/step1/rank2", "dump.json")
    made = json.loads(run("upload", path, "--server", server.url, "--json").stdout)
    (snapshot,) = server.client.items(f"/runs/{made['id']}/snapshots")
    assert (snapshot["step"], snapshot["rank"]) == (1, 2)


def test_the_command_reports_a_folder_with_no_dump(server, tmp_path):
    (tmp_path / "notes.txt").write_text("nothing")
    assert "found no dump" in error_of("upload", tmp_path, "--server", server.url)


def test_tensors_may_be_left_out(server, corpus):
    case = corpus("ms26-tensor")
    runs = [server.client.upload(case / side, tensors=False) for side in ("target", "golden")]
    result = server.client.compare(*runs)["result"]
    assert result["suspects"][0]["module"] == "encoder.norm"


def test_two_uploads_of_one_dump_at_once_make_one_run(server, tmp_path, monkeypatch):
    monkeypatch.setattr(upload, "PACK_BYTES", 500)
    dump = write_steps(tmp_path / "twice")
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(server.client.upload, [dump] * 4))
    assert {(run["id"], run["values"]) for run in runs} == {(runs[0]["id"], 2 * len(STEPS))}


def test_a_request_that_is_dropped_halfway_stores_nothing(server):
    state = begin(server, "dropped", {"dump.json": 8}).json()
    pack = build_pack([Piece(0, 0, 8)], [b"12345678"])
    connection = HTTPConnection(server.url.removeprefix("http://"))
    headers = {CHECKSUM_HEADER: checksum(pack), "Content-Length": len(pack)}
    connection.request("PUT", f"/api/v1/uploads/{state['id']}/packs", pack[:-3], headers)
    connection.close()
    assert begin(server, "dropped", {"dump.json": 8}).json() == state


def test_an_exported_run_imports_as_the_same(server, corpus, tmp_path):
    first = server.client.upload(corpus("ms26-tensor") / "golden")
    run("export", first["id"], tmp_path / "copy.tar", "--server", server.url)
    second = server.client.upload(tmp_path / "copy.tar")
    assert (second["values"], second["content"]) == (first["values"], first["content"])
    assert server.client.compare(second, first)["result"]["verdict"] == "identical"
    assert "no run 9999" in error_of("export", 9999, tmp_path / "x.tar", "--server", server.url)
    assert [path.name for path in tmp_path.iterdir()] == ["copy.tar"]


def places(server, run):
    snapshots = server.client.items(f"/runs/{run['id']}/snapshots")
    return [(one["step"], one["rank"]) for one in snapshots]


def test_linked_folders_are_uploaded_and_loops_are_not(server, tmp_path):
    dump = write_steps(tmp_path / "dump", [0])
    (dump / "step1").symlink_to(write_steps(tmp_path / "elsewhere", [1]) / "step1")
    (dump / "step0" / "rank0" / "above").symlink_to(tmp_path)
    assert places(server, server.client.upload(dump)) == [(0, 0), (1, 0)]


@pytest.mark.parametrize("part", ["step4/rank2", "step4/rank2/dump.json"])
def test_a_part_imported_in_place_exports_with_its_step_and_rank(server, tmp_path, part):
    dump = write_steps(tmp_path / "dump", [4], rank=2)
    (dump / "step4" / "rank2" / "stack.json").write_text("{}")
    first = server.client.register(dump / part)
    (tmp_path / "secret").write_text("not part of the dump")
    (dump / "step4" / "rank2" / "leak").symlink_to(tmp_path / "secret")
    server.client.export_run(first, tmp_path / "copy.tar")
    with tarfile.open(tmp_path / "copy.tar") as archive:
        assert archive.getnames() == ["step4/rank2/dump.json", "step4/rank2/stack.json"]
    assert places(server, server.client.upload(tmp_path / "copy.tar")) == [(4, 2)]


def test_the_collectors_own_command_reads_the_environment(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBEBOARD_SERVER", server.url)
    monkeypatch.setenv("PROBEBOARD_PROJECT", "port")
    command = [sys.executable, "-m", "probeboard.client", write_steps(tmp_path / "plain")]
    subprocess.run(command, check=True, capture_output=True)
    assert [run["name"] for run in server.client.items("/runs", project="port")] == ["plain"]
