"""Jobs that are cancelled, or outlive their server."""

import shutil

import pytest

from tests.support.server import running_server, wait_for

STEPS = 60


@pytest.fixture(scope="module")
def long_dump(corpus, tmp_path_factory):
    root = tmp_path_factory.mktemp("long")
    for step in range(STEPS):
        shutil.copytree(corpus("pt26-stats-mix") / "golden" / "step0", root / f"step{step}")
    return root


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_an_import_resumes_after_a_restart(long_dump, tmp_path, stop):
    with running_server(tmp_path, "--workers", 1) as first:
        run = first.client.upload(long_dump, wait=False)
        wait_for(lambda: first.client.run(run)["progress"]["done"])
        getattr(first.process, stop)()
    with running_server(tmp_path, "--workers", 1) as second:
        assert 0 < second.client.run(run)["progress"]["done"] < STEPS
        wait_for(lambda: second.client.run(run)["status"] == "done")
        resumed = second.client.run(run)
    assert (resumed["steps"], resumed["values"]) == (STEPS, STEPS * 786)


def test_a_cancelled_comparison_keeps_nothing(server, long_dump):
    run = server.client.register(long_dump)
    path = f"/comparisons/{server.client.compare(run, run, wait=False)['id']}"
    wait_for(lambda: server.client.get(path)["progress"]["done"])
    assert server.http.post(f"/api/v1{path}/cancel").json()["status"] == "cancelled"
    server.client.overflow(run)  # by its end, the cancelled tasks have had their chance to write
    assert list(server.client.items(f"{path}/snapshots")) == []
    assert server.http.post(f"/api/v1{path}/cancel").status_code == 409


def test_a_comparison_waits_for_its_imports(server, corpus):
    case = corpus("pt26-md5")
    runs = [server.client.upload(case / side, wait=False) for side in ("target", "golden")]
    assert server.client.compare(*runs)["result"]["verdict"] == "diverged"
