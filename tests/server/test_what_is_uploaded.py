"""Only a dump's own files leave the machine, and runs are told apart by all of their bytes."""

import json
import os
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import torch

from probeboard.client import JobError, LiveUpload, ServerError, upload
from probeboard.collector import Monitor, OpCheck, Probe
from probeboard.core.dump_files import list_dump, select
from probeboard.core.packs import Piece
from tests.support.cli import run
from tests.support.corpus import BUNDLED
from tests.support.faults import write_steps
from tests.support.frozen import thaw
from tests.support.uploads import begin, send, stored

SECRET = "hf_0123456789"
STRAYS = (".env", "config.json", "data.csv", "token.pkl", ".venv/a.pth", "out/model.safetensors")

_OPENED = """
import json, sys
from pathlib import Path
from probeboard.readers import find_dump
from probeboard.trace.history import MonitoredDump
opened = set()
sys.addaudithook(lambda event, arguments: event == "open" and opened.add(str(arguments[0])))
for root in sys.argv[1:]:
    dump = find_dump(Path(root))
    for source in dump.logs if isinstance(dump, MonitoredDump) else dump.snapshots:
        trace = source.read()
        if dump.snapshots and trace.tensors:
            [*map(trace.tensors.load, filter(None, trace.slots.location))]
print(json.dumps(sorted(opened)))
"""


def untidy_dump(tmp_path):
    dump = write_steps(tmp_path / "untidy", [0])
    for name in STRAYS:
        (dump / name).parent.mkdir(exist_ok=True)
        (dump / name).write_text(SECRET)
    return dump


def exported(server, made, tmp_path):
    server.client.export_run(made, tmp_path / "export.tar")
    with tarfile.open(tmp_path / "export.tar") as archive:
        return archive.getnames()


def write_array(folder, middle):
    """Whatever `middle` is, the file has the same size, time, start and end."""
    values = np.ones(100_000, np.float32)
    values[50_000] = middle
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "x.npy", values)
    os.utime(folder / "x.npy", (1e9, 1e9))
    return folder


def test_strays_and_links_are_left_out_and_named(server, tmp_path):
    dump, home = untidy_dump(tmp_path), write_array(tmp_path / "home", 1)
    (home / "id_rsa").write_text(SECRET)
    (dump / "step0/rank0/mine").symlink_to(home)
    (dump / "step0/rank0/stack.json").symlink_to(home / "id_rsa")
    (dump / "step0/rank0/construct.json").symlink_to(dump / ".env")
    outcome = run("upload", dump, "--server", server.url, "--json")
    assert "Left out, as no part of the dump: .env, .venv, config.json" in outcome.stderr
    assert list(stored(server, json.loads(outcome.stdout))) == ["step0/rank0/dump.json"]


def test_an_archives_strays_are_neither_kept_nor_exported(server, tmp_path):
    made = server.client.upload(shutil.make_archive(tmp_path / "a", "tar", untidy_dump(tmp_path)))
    assert list(stored(server, made)) == ["step0/rank0/dump.json"]


def test_strays_that_a_server_already_holds_are_not_exported(server, tmp_path):
    dump = untidy_dump(tmp_path)
    uploaded = server.client.upload(dump)
    shutil.copytree(dump, server.data / f"runs/{uploaded['id']}/received", dirs_exist_ok=True)
    for made in (uploaded, server.client.register(dump)):
        assert exported(server, made, tmp_path) == ["step0/rank0/dump.json"]


def test_an_empty_step_folder_travels_with_its_run(server, tmp_path):
    dump = write_steps(tmp_path / "died", [0])
    (dump / "step1").mkdir()
    assert exported(server, server.client.upload(dump), tmp_path)[-1] == "step1"
    again = server.client.upload(tmp_path / "export.tar")
    assert (server.data / f"runs/{again['id']}/unpacked/step1").is_dir()


def test_a_model_cache_is_followed_to_its_blobs(tmp_path):
    (tmp_path / "snapshot").mkdir()
    (tmp_path / ("a" * 64)).touch()
    (tmp_path / "snapshot/model.safetensors").symlink_to(tmp_path / ("a" * 64))
    assert list_dump(tmp_path / "snapshot").files == ["model.safetensors"]


@pytest.mark.parametrize(
    ("used", "unused"),
    [
        (["pytorch_model.bin"], ["training_args.bin", "tokenizer.json"]),
        (["rank0/weights.bin"], ["train.bin", "val.bin"]),
        ([".metadata", "__0_0.distcp"], [".netrc"]),
        (["0/Add.add-op1.2.3.1700000000000000", "0/mapping.csv", "0/4711"], ["4711"]),
    ],
)
def test_files_that_only_some_formats_use(used, unused):
    assert select(used + unused) == used


def test_no_reader_opens_a_file_that_is_left_out(corpus):
    cases = [corpus(path.name.removesuffix(".tar.xz")) for path in BUNDLED.glob("*.tar.xz")]
    roots = [case / "golden" for case in cases if (case / "golden").is_dir()]
    opened = set(json.loads(subprocess.check_output([sys.executable, "-c", _OPENED, *roots])))
    listings = {root: list_dump(root) for root in roots}
    for root, listing in listings.items():
        assert opened.intersection(str(root / name) for name in listing.files), root
        assert not opened.intersection(str(root / name) for name in listing.left_out)


def test_files_of_one_size_and_time_are_different_runs(server, tmp_path):
    first, second = (server.client.upload(write_array(tmp_path / "same", n)) for n in (1, 900))
    assert server.client.compare(first, second)["result"]["verdict"] == "diverged"


def test_a_weak_stamp_cannot_pass_other_content_off_as_a_run(server, tmp_path):
    def committed(middle):
        data = (write_array(tmp_path, middle) / "x.npy").read_bytes()
        state = begin(server, "weak", {"x.npy": len(data)}).json()
        assert state["missing"] == [{"file": 0, "offset": 0}]
        send(server, state, Piece(0, 0, len(data)), data).raise_for_status()
        answers = [server.http.post(f"/api/v1/uploads/{state['id']}/commit") for _ in range(2)]
        (outcome,) = {(one.json()["id"], one.json()["duplicate"]) for one in answers}
        return outcome

    (first, _), (second, _), again = map(committed, (1, 900, 1))
    assert first != second
    assert again == (first, True)


def test_a_file_that_changes_during_its_upload_is_refused(server, tmp_path, monkeypatch):
    monkeypatch.setattr(upload, "PACK_BYTES", 100_000)
    folder = write_array(tmp_path / "changing", 1)
    with pytest.raises(ServerError, match=r"x\.npy: it changed during the upload"):
        server.client.upload(folder, progress=lambda *_: write_array(folder, 900))


@pytest.mark.parametrize("way", ["folder", "archive", "live"])
@pytest.mark.parametrize("damage", ["overwritten", "cut", "lost"])
def test_uploading_again_mends_a_run_or_names_it(server, tmp_path, way, damage):
    path = folder = write_array(tmp_path / f"{way}-{damage}", 1)
    np.save(folder / "y.npy", np.ones(3))
    golden = server.client.register(folder)
    if way == "archive":
        path = shutil.make_archive(folder, "gztar", folder)
    elif way == "live":
        LiveUpload(folder, server.url).close()
    first, notices = server.client.upload(path), []
    assert server.client.upload(path, notify=notices.append)["id"] == first["id"]
    assert notices == [f"These files are already run {first['id']}: {folder.name}."]

    held = stored(server, first)["x.npy"]
    if damage == "overwritten":
        write_array(held.parent, 900)
    else:
        os.truncate(held, 5000) if damage == "cut" else held.unlink()
    comparison = f"/comparisons/{server.client.compare(first, golden, wait=False)['id']}"
    assert (server.settled(comparison)["result"] or {}).get("verdict") != "identical"
    assert server.client.upload(path, notify=notices.append)["id"] == first["id"]
    assert notices[-1].endswith("had damaged files, which are now whole: x.npy.")
    assert server.settled(comparison)["result"]["verdict"] == "identical"


@pytest.mark.parametrize("added", [b"", b"more"])
def test_a_live_runs_folder_that_differs_in_the_middle_is_refused(server, tmp_path, added):
    folder = write_array(tmp_path / "copied", 1)
    LiveUpload(folder, server.url).close()
    server.client.upload(folder)
    with (write_array(folder, 900) / "x.npy").open("ab") as file:
        file.write(added)
    with pytest.raises(ServerError, match="it differs from what the server holds"):
        server.client.upload(folder)


def test_a_cut_off_tar_is_no_run_and_a_renamed_one_is(server, tmp_path):
    dump = write_steps(tmp_path / "golden")
    renamed = shutil.move(shutil.make_archive(dump, "gztar", dump), tmp_path / "golden.tar (1).gz")
    assert server.client.upload(renamed)["name"] == "golden (1)"
    path = shutil.make_archive(dump, "tar", dump)
    with tarfile.open(path) as archive:
        cut = archive.getmember("./step303").offset
    os.truncate(path, cut)
    with pytest.raises(JobError, match=r"golden\.tar: .* cut off"):
        server.client.upload(path)


def test_nothing_that_the_collector_writes_is_left_out(tmp_path):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with (
        Probe(model, tmp_path / "both", tensors=True) as probe,
        Monitor(model, optimizer, tmp_path / "both"),
        probe.step(),
    ):
        model(torch.ones(2)).sum().backward()
        optimizer.step()
    with OpCheck(tmp_path / "check"):
        model(torch.ones(2))
    for listing in map(list_dump, (tmp_path / "both", tmp_path / "check")):
        assert listing.files and not listing.left_out


def test_a_run_that_the_first_release_stored_is_known_by_its_files(own_server, tmp_path):
    data, answers = thaw("0001", tmp_path)
    old = answers["/api/v1/runs/3"]
    dump = shutil.copytree(data / "runs/3/received", tmp_path / old["name"])
    (data / "runs/3/received/.env").write_text("The first release took it too.")
    client = own_server(data, "--workers", 1).client
    for again in map(client.upload, (dump, dump)):
        assert (again["id"], again["values"]) == (old["id"], old["values"])
    record = dump / "step0/rank0/dump.json"
    record.write_text(record.read_text().replace('"Max": 1', '"Max": 2'))
    assert client.upload(dump)["id"] != old["id"]
    (data / "runs/2/received").rename(unpacked := data / "runs/2/unpacked")
    archive = shutil.make_archive(tmp_path / answers["/api/v1/runs/2"]["name"], "zip", unpacked)
    assert client.upload(archive)["id"] == 2


def test_the_order_of_its_files_is_no_part_of_a_run(server, tmp_path, monkeypatch):
    first = server.client.upload(dump := write_steps(tmp_path / "listed"))
    listing = list_dump(dump)
    backwards = listing._replace(files=listing.files[::-1])
    monkeypatch.setattr("probeboard.client.files.list_dump", lambda _: backwards)
    assert server.client.upload(dump)["id"] == first["id"]
