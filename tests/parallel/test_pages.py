"""Joined comparisons and rank checks, on a real server and in Chromium."""

import csv

import pytest
from playwright.sync_api import expect

from tests.support.server import running_server
from tests.web.conftest import audit, browser, faults, new_page, page  # noqa: F401


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("data")) as server:
        yield server


def finished(server, collection, **request):
    path = f"/{collection}/{server.http.post(f'/api/v1/{collection}', json=request).json()['id']}"
    return path, server.settled(path)


def upload(server, path):
    return server.client.upload(path)["id"]


def test_a_joined_comparison_is_browsed_and_deleted(served, runs, page):  # noqa: F811
    names = "pipeline_wrong_stage-4", "whole_deep-1"
    target, golden = (upload(served, runs(name, tensors=False)) for name in names)
    before = served.client.get(f"/runs/{target}")
    path, comparison = finished(served, "comparisons", target=target, golden=golden)
    assert comparison["result"]["suspects"][0]["rank"] == 2

    page.goto(served.url + path)
    expect(page.get_by_text("pipeline 4 x data 1 x model 1")).to_be_visible()
    expect(page.locator(".details h2")).to_contain_text("layers.2.norm2")

    assert served.client.get(f"/runs/{target}") == before
    assert len(served.client.get(f"/runs/{target}/snapshots")["items"]) == 4
    page.close()
    assert served.http.delete(f"/api/v1{path}").status_code == 204
    assert served.http.delete(f"/api/v1/runs/{target}").status_code == 204


def test_the_rank_check_jumps_to_a_peer_and_exports(served, corpus, page, audit):  # noqa: F811
    run = upload(served, corpus("pt26-dist-nan") / "target" / "step1")
    path, check = finished(served, "rank-checks", run=run)
    assert check["result"]["verdict"] == "clean"

    page.goto(served.url + path)
    page.get_by_label("Collectives").select_option(label="Distributed.send.0.forward · Rank 1")
    page.get_by_role("button", name="Distributed.send.0.forward").click()
    expect(page.locator(".details .subtitle")).to_have_text("Distributed.send.0.forward")
    page.get_by_label("Go to its counterpart").select_option(label="Rank 3")
    expect(page.locator(".details .subtitle")).to_have_text("Distributed.recv.0.forward")
    audit(page)

    page.get_by_text("Download", exact=True).click()
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert {row["output max"] for row in rows if row["call"].endswith("reduce.1.forward")} == {
        "NaN"
    }
