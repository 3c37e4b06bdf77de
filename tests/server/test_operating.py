"""Settings, logs, metrics, prefixes, retention, the quota and backups."""

import json
import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from probeboard.api.settings import Settings
from probeboard.cli.flags import load_settings
from probeboard.client import ServerError
from probeboard.core.errors import InputError
from probeboard.store import Store, housekeeping, projects
from probeboard.store.manifests import Manifest, ManifestFile
from tests.support.apps import browser_of, new_token, store_of
from tests.support.cli import error_of, run
from tests.support.faults import write_steps
from tests.support.frozen import answers_about, assert_still_answers
from tests.support.server import running_server, wait_for

MANUAL = Path(__file__).parents[2] / "docs" / "deployment.md"


def test_the_manual_has_each_setting_as_it_is_declared():
    manual = MANUAL.read_text()
    for name, field in Settings.model_fields.items():
        assert re.search(
            rf"\| `--{name.replace('_', '-')}` \|.*\| {re.escape(field.description)} \|", manual
        ), name


def test_a_flag_wins_over_the_environment(monkeypatch):
    for name, value in {"PORT": "1", "QUOTA": "2GB", "ALLOW_HOST": "a, b", "WORKERS": ""}.items():
        monkeypatch.setenv(f"PROBEBOARD_{name}", value)
    settings = load_settings({"port": "2", "quota": None, "allow_host": ()})
    assert (settings.port, settings.quota, settings.allow_host) == (2, 2e9, ["a", "b"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--quota", "lots"], "quota: could not parse"),
        (["--database", "mysql://127.0.0.1/x"], "must begin with postgresql://"),
        (["--database", "postgresql://u:secret@/x?host=/absent"], "u:***@/x: it cannot be opened"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, flags, message):
    assert message in error_of("serve", "--data", tmp_path, "--port", 0, *flags)


@pytest.mark.parametrize("sent_prefix", ["/user/a/proxy", ""])
def test_a_prefix_works_whether_or_not_the_proxy_takes_it_off(tmp_path, sent_prefix):
    browser = browser_of(tmp_path, root_path="user/a/proxy/", require_tokens=True)
    turned_away = browser.get(f"{sent_prefix}/", headers={"Accept": "text/html"})
    assert turned_away.headers["location"] == "/user/a/proxy/sign-in?next=/user/a/proxy/"
    token = new_token(browser, "read")
    cookie = browser.post(f"{sent_prefix}/api/v1/session", json={"token": token})
    assert "Path=/user/a/proxy;" in cookie.headers["set-cookie"]
    browser.headers["Authorization"] = f"Bearer {token}"
    links = re.findall(r'(?:href|src)="(/[^"]*)"', browser.get(f"{sent_prefix}/").text)
    assert len(links) > 3
    for link in links:
        assert link.startswith("/user/a/proxy/")
        assert browser.get(link.replace("/user/a/proxy", sent_prefix)).status_code == 200


def test_quota_logs_metrics_and_shutdown(faults, tmp_path):
    dump = write_steps(tmp_path / "dump")
    size = sum(file.stat().st_size for file in dump.rglob("*.json"))
    flags = ("--workers", 1, "--quota", size + 100, "--log-level", "info", "--log-format", "json")
    with (
        (tmp_path / "log").open("w") as log,
        running_server(tmp_path / "data", *flags, env=faults.environment, log=log) as server,
    ):
        first = server.client.upload(dump)
        with pytest.raises(ServerError, match=f"quota is {size + 100:,} bytes"):
            server.client.upload(dump, "another")
        samples = {
            (one.name, *one.labels.values()): one.value
            for family in text_string_to_metric_families(server.http.get("/metrics").text)
            for one in family.samples
        }
        server.client.delete_run(first)
        with faults.holding(server) as held:
            server.client.upload(dump, "another", wait=False)
            held()
            server.process.terminate()
            wait_for(lambda: statuses(tmp_path / "data") == [("queued", 0)])
        assert server.process.wait() == 0
    assert not (tmp_path / "data" / "probeboard.db-wal").exists()  # all is in the one file
    assert samples[("probeboard_file_bytes",)] == size
    assert samples["probeboard_jobs", "import", "done"] == 1
    assert samples["probeboard_requests_total", "begin_upload", "507"] == 1
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [line["path"] for line in lines if line.get("status") == 507] == ["/api/v1/uploads"]


def statuses(data):
    with closing(sqlite3.connect(data / "probeboard.db")) as connection:
        return connection.execute("SELECT status, attempts FROM jobs").fetchall()


def test_old_runs_and_abandoned_uploads_are_removed(tmp_path, new_database, monkeypatch):
    store, now = Store(tmp_path / "data", new_database()), time.time()
    for name, age in {"golden": 40, "old": 31, "new": 29}.items():
        monkeypatch.setattr(time, "time", lambda age=age: now - age * 86400)
        kept = store.add_files(name, name, write_steps(tmp_path / name))
    with store.database.writing() as connection:
        connection.exec_driver_sql("UPDATE jobs SET status = 'done'")
        projects.pin(connection, 1, pinned=True)
    store.intake.begin(Manifest("left", "left", [ManifestFile("dump.json", 5)]))
    for hours, uploads in ((23, 1), (25, 0)):
        monkeypatch.setattr(time, "time", lambda hours=hours: now + hours * 3600)
        housekeeping.sweep(store)
        assert len(list(store.files.uploads.iterdir())) == uploads
    housekeeping.expire(store, 31)
    assert store.files.runs() == {1, kept}


def test_a_folder_is_not_swept_by_another_database(tmp_path, postgres):
    Store(tmp_path / "data").add_files("a", "a", write_steps(tmp_path / "a"))
    with pytest.raises(InputError, match="the runs of another database"):
        Store(tmp_path / "data", postgres.new_database())


def test_a_backup_of_a_running_server_restores_whole_on_either_database(
    server, postgres, corpus, tmp_path
):
    runs = [server.client.upload(corpus("ms26-tensor") / side) for side in ("target", "golden")]
    answers = answers_about(server.http, "comparisons", server.client.compare(*runs))
    answers |= answers_about(server.http, "runs", runs[0])
    ours = ("--data", server.data, "--database", server.database or "")
    assert run("backup", tmp_path / "backup", *ours).exit_code == 0
    assert "already exists" in error_of("backup", tmp_path / "backup", *ours)
    assert "no runs" in error_of("restore", tmp_path / "backup", *ours)
    assert "not a backup" in error_of("restore", tmp_path, *ours)

    data, other = tmp_path / "restored", "" if server.database else postgres.new_database()
    assert run("restore", tmp_path / "backup", "--data", data, "--database", other).exit_code == 0
    browser = browser_of(data, database=other)
    assert_still_answers(browser, answers)
    store = store_of(browser)
    assert store.open_dump(runs[0]["id"]).snapshots[0].read().tensors
    assert store.add_files("new", "new", write_steps(tmp_path / "new")) > runs[1]["id"]
