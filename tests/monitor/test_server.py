"""Monitored runs through the API and the pages of a real server."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.monitor.long_run import write_run
from tests.monitor.runs import at, train
from tests.support.cli import result_of, run
from tests.support.server import wait_for
from tests.web.conftest import audit, browser, faults, new_page, page  # noqa: F401


def upload(server, path):
    return server.client.upload(path)["id"]


def start(server, collection, **inputs):
    started = server.http.post(f"/api/v1/{collection}", json=inputs).raise_for_status().json()
    return server.settled(f"/{collection}/{started['id']}")


@pytest.fixture(scope="module")
def long_run(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    write_run(folder, 10_000, 4, {}, 0, 2)
    write_run(folder, 10_000, 4, {(4_321, 2): 40, (7_000, 2): 1e-3, (9_001, 2): float("nan")}, 1, 2)
    return folder, upload(server, folder)


def test_the_api_gives_the_command_lines_result(server, long_run):
    folder, run_id = long_run
    result = start(server, "health-analyses", run=run_id)["result"]
    assert result == result_of("health", folder)
    assert [(one["step"], one["rank"]) for one in result["suspects"]] == [(4_321, 1), (9_001, 1)]


def test_no_spike_is_lost_in_reducing(server, long_run):
    def get(route, **query):
        query["quantity"] = "local_gradient"
        return server.http.get(f"/api/v1/runs/{long_run[1]}/curves/{route}", params=query).json()

    trend = get("trend", name="layers.2.weight", rank=1, points=50)
    assert len(trend["steps"]) <= 53
    assert {4_321, 7_000, 9_001} <= set(trend["steps"])
    cells = get("steps", rank=1, columns=10)["values"][2]
    assert (cells[4] > 5, cells[7] < 1e-3, cells[9]) == (True, True, "NaN")
    assert get("steps", rank=1, first=4_320, last=4_322)["columns"][1] == [4_321, 4_321]
    assert get("steps", first=50, last=10)["columns"] == []
    calm, spiking = get("ranks", first=4_000, last=5_000)["values"][2]
    assert spiking > 5 * calm
    assert get("trend", rank=7)["status"] == 404


def test_the_health_page_opens_on_the_suspect(server, long_run, page, audit):  # noqa: F811
    analysis = start(server, "health-analyses", run=long_run[1])
    page.goto(f"{server.url}/health-analyses/{analysis['id']}")
    expect(page.get_by_role("heading", name="Training went wrong.")).to_be_visible()
    expect(page.get_by_label("Layer", exact=True)).to_have_value("layers.2.weight")
    expect(page.get_by_label("Rank", exact=True)).to_have_value("1")
    expect(page.locator(".chart .main-svg").first).to_be_visible()
    expect(page.get_by_role("img", name="Layers by rank")).to_be_visible()
    audit(page)


def test_the_page_follows_a_live_run(server, page, tmp_path):  # noqa: F811
    def live_runs():
        runs = server.client.get("/runs")["items"]
        return [one["id"] for one in runs if one["name"] == "followed" and one["analyses"]]

    def open_page_then_break(model):
        page.goto(f"{server.url}/runs/{wait_for(live_runs)[0]}")
        expect(page.get_by_role("heading", name="Training looks healthy.")).to_be_visible()
        model.head.bias.data.fill_(float("nan"))

    train(tmp_path, steps=8, plant=at(6, open_page_then_break), server=server.url, name="followed")
    expect(page.locator(".suspects > li").first).to_contain_text("step 6, rank 0")


def test_msprobes_runs_show(server, corpus, page, tmp_path):  # noqa: F811
    page.goto(f"{server.url}/runs/{upload(server, corpus('pt26-monitor') / 'target')}")
    expect(page.get_by_role("img", name="Layers by step")).to_be_visible()
    paths = {side: corpus("pt8-grad-probe") / side for side in ("target", "golden")}
    runs = {side: upload(server, path) for side, path in paths.items()}
    comparison = start(server, "comparisons", **runs)
    assert comparison["result"] == result_of("compare", *paths.values())
    request = {**runs, "baseline": runs["golden"]}
    refused = server.http.post("/api/v1/comparisons", json=request).json()
    assert (
        "baseline: it is not for monitored runs"
        in server.settled(f"/comparisons/{refused['id']}")["error"]
    )
    path = f"/comparisons/{comparison['id']}"
    assert server.client.get(f"{path}/agreement")["values"][1] == [0.9375, 0.9375]
    run("compare", *paths.values(), "--csv", tmp_path / "signs.csv")
    exported = server.http.get(f"/api/v1{path}/export.csv")
    assert exported.content == (tmp_path / "signs.csv").read_bytes()
    page.goto(server.url + path)
    expect(page.get_by_role("img", name="Gradient signs that differ")).to_be_visible()


def test_a_comparison_says_that_its_curves_have_changed(server, page, tmp_path):  # noqa: F811
    for side in ("target", "golden"):
        train(tmp_path / side, steps=8)
    runs = {side: server.client.register(tmp_path / side)["id"] for side in ("target", "golden")}
    path = f"/comparisons/{start(server, 'comparisons', **runs)['id']}"
    assert server.client.get(f"{path}/freshness") == {"has_changed": False}
    assert "only a CSV" in server.http.get(f"/api/v1{path}/report.html").json()["detail"]
    shutil.rmtree(tmp_path / "target")
    train(tmp_path / "target", steps=8, plant=at(4, lambda model: model.head.bias.data.add_(1)))
    assert server.http.get(f"/api/v1{path}/export.csv").status_code == 409
    page.goto(server.url + path)
    expect(page.get_by_text("A run has changed since this verdict.")).to_be_visible()


def test_a_live_monitored_run_is_compared_with_the_pinned_one(server, tmp_path, monkeypatch):
    train(tmp_path / "golden", steps=8)
    golden = upload(server, tmp_path / "golden")
    server.http.patch(f"/api/v1/runs/{golden}", json={"project": "curves", "pinned": True})
    monkeypatch.setenv("PROBEBOARD_PROJECT", "curves")
    train(tmp_path / "live", steps=8, server=server.url)
    [comparison] = wait_for(lambda: server.client.get("/comparisons", run=golden)["items"])
    assert server.settled(f"/comparisons/{comparison['id']}")["result"]["verdict"] == "identical"
