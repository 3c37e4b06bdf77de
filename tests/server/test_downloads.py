"""A download shows the stored result, or says that the run has changed."""

import csv
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from probeboard.analysis.views.rows import ComparedRows
from probeboard.client import LiveUpload
from probeboard.store.blocks import pack, unpack
from tests.support.faults import write_steps
from tests.support.frozen import REVISIONS, thaw

FILES = ("export.csv", "export.xlsx", "report.html")


def download(server, comparison, name):
    return server.http.get(f"/api/v1/comparisons/{comparison['id']}/{name}")


def compared_in_place(server, tmp_path, **faults):
    target, golden = write_steps(tmp_path / "target", **faults), write_steps(tmp_path / "golden")
    return server.client.compare(*map(server.client.register, (target, golden)))


def test_steps_that_came_later_are_not_in_a_download(server, tmp_path):
    golden = server.client.upload(write_steps(tmp_path / "golden", [1, 2, 3]))
    LiveUpload(tmp_path / "live", server.url).close()
    run = server.client.upload(write_steps(tmp_path / "live", [1, 2]))
    before, after = (server.client.compare(run, golden) for _ in range(2))
    expected = {name: download(server, before, name).text for name in ("export.csv", "report.html")}
    server.client.upload(write_steps(tmp_path / "live", [3], wrong_at=3))
    assert {name: download(server, after, name).text for name in expected} == expected
    again = download(server, server.client.compare(run, golden), "export.csv")
    assert ("born" in expected["export.csv"], "born" in again.text) == (False, True)


@pytest.mark.parametrize("change", ["mended", "removed"])
def test_a_run_that_changed_in_place_is_said_to_have(server, tmp_path, change):
    comparison = compared_in_place(server, tmp_path, wrong_at=302)
    shutil.rmtree(tmp_path / "target/step302")
    if change == "mended":
        write_steps(tmp_path / "target")
    for name in FILES:
        refusal = download(server, comparison, name)
        assert (refusal.status_code, "A run has changed" in refusal.json()["detail"]) == (409, True)


def test_a_table_is_made_once_and_goes_with_its_comparison(server, tmp_path):
    comparison = compared_in_place(server, tmp_path, wrong_at=302)
    first = [download(server, comparison, name).raise_for_status().content for name in FILES[:2]]
    shutil.rmtree(tmp_path / "target")
    assert [download(server, comparison, name).content for name in FILES[:2]] == first
    kept = list(server.data.glob(f"comparison-tables/{comparison['id']}-*"))
    server.client.delete_run(comparison["target"])
    assert [path.exists() for path in kept] == [False, False]


def test_a_report_reads_only_the_steps_that_it_shows(server, tmp_path):
    comparison = compared_in_place(server, tmp_path, wrong_at=302)
    (tmp_path / "target/step304/rank0/dump.json").write_text("unreadable")
    assert "Torch.relu.0" in download(server, comparison, "report.html").raise_for_status().text


def measure_otherwise(database):
    """As a release with another metric would have."""
    with closing(sqlite3.connect(database)) as stored, stored:
        query = "SELECT id, data FROM blocks WHERE part = 'rows' AND pairing_id IS NOT NULL"
        for id, data in stored.execute(query).fetchall():
            rows = unpack(ComparedRows, data)
            doubled = pack(replace(rows, error=2 * rows.error + 1e-3))
            stored.execute("UPDATE blocks SET data = ? WHERE id = ?", (doubled, id))


@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize("is_measured_otherwise", [False, True])
def test_an_earlier_releases_comparison_downloads_as_it_was_stored(
    own_server, tmp_path, revision, is_measured_otherwise
):
    data, answers = thaw(revision, tmp_path)
    if is_measured_otherwise:
        measure_otherwise(data / "probeboard.db")
    path = next(path for path in answers if path.startswith("/api/v1/comparisons/"))
    server, comparison = own_server(data, "--workers", 1), answers[path]
    table, _, report = (download(server, comparison, name).raise_for_status() for name in FILES)
    rows = [row for row in csv.DictReader(table.text.splitlines()) if row["Step"] == "0"]
    stored = server.client.get(f"/comparisons/{comparison['id']}/rows", limit=2000)["items"]
    assert [row["Status"] for row in rows] == [row["status"] for row in stored]
    for column in ("Error", "Tolerance"):
        pairs = [(row[column], one[column.lower()]) for row, one in zip(rows, stored, strict=True)]
        ours, theirs = np.array([pair for pair in pairs if pair[1] is not None], float).T
        assert ours == pytest.approx(theirs, nan_ok=True)
    suspect = comparison["result"]["suspects"][0]
    assert suspect["reason"].partition(";")[0] in report.text
    assert suspect["slot"].rpartition(".")[2] in report.text
