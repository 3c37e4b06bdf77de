"""Joined comparisons and rank checks, on a real server and in Chromium."""

import csv
import fnmatch
import io
import json
import sqlite3
from contextlib import closing

import numpy as np
from playwright.sync_api import expect

from tests.web.conftest import audit, browser, faults, new_page, page  # noqa: F401


def finished(server, collection, **request):
    path = f"/{collection}/{server.http.post(f'/api/v1/{collection}', json=request).json()['id']}"
    return path, server.settled(path)


def upload(server, path):
    return server.client.upload(path)["id"]


def test_a_joined_comparison_is_browsed_and_deleted(server, runs, page):  # noqa: F811
    names = "pipeline_wrong_stage-4", "whole_deep-1"
    target, golden = (upload(server, runs(name, tensors=False)) for name in names)
    before = server.client.get(f"/runs/{target}")
    path, comparison = finished(server, "comparisons", target=target, golden=golden)
    assert comparison["result"]["suspects"][0]["rank"] == 2

    page.goto(server.url + path)
    expect(page.get_by_text("pipeline 4 x data 1 x model 1")).to_be_visible()
    expect(page.locator(".details h2")).to_contain_text("layers.2.norm2")
    page.get_by_role("button", name="Inspect").first.click()
    expect(page.get_by_text("This tensor was not joined")).to_be_visible()

    after = server.client.get(f"/runs/{target}")
    assert {key for key in before if after[key] != before[key]} == {"answers"}
    assert len(server.client.get(f"/runs/{target}/snapshots")["items"]) == 4
    page.close()
    assert server.http.delete(f"/api/v1{path}").status_code == 204
    assert server.http.delete(f"/api/v1/runs/{target}").status_code == 204


def test_a_joined_tensor_opens_whole(server, runs, page):  # noqa: F811
    target, golden = (upload(server, runs(name)) for name in ("padded_wrong_shard-2", "whole-1"))
    path, _ = finished(server, "comparisons", target=target, golden=golden)
    page.goto(server.url + path)
    expect(page.get_by_text("All ranks, joined")).to_be_visible()
    page.get_by_role("button", name="Inspect").first.click()
    tensors = []
    for side in ("target", "golden"):
        link = page.get_by_role("link", name=f"{side}.npy").get_attribute("href")
        tensors.append(np.load(io.BytesIO(server.http.get(link).content)))
    assert tensors[0].shape == (40, 16)
    assert np.flatnonzero((tensors[0] != tensors[1]).any(axis=1)).tolist() == [*range(24, 40)]


def test_shards_are_gathered_by_the_stored_plan_or_by_a_new_one(own_server, runs, tmp_path):
    server = own_server(tmp_path / "data")
    target, golden = (upload(server, runs(name)) for name in ("by_hand_fused-2", "whole_fused-1"))
    stored, planless, misled = (
        finished(server, "comparisons", target=target, golden=golden)[1]["id"] for _ in range(3)
    )
    wrong = {"layout": {"label": "layout.yaml", "text": "target: {fused: {'*.qkv': [4, 1, 1]}}"}}
    with closing(sqlite3.connect(server.data / "probeboard.db")) as database, database:
        for analysis in (planless, misled):  # as the first release stored them
            pairings = f"select id from pairings where analysis_id = {analysis}"
            database.execute(
                f"delete from blocks where part like '%shards' and pairing_id in ({pairings})"
            )
        for analysis in (stored, misled):  # only a plan that is inferred again heeds this
            database.execute(
                "update analyses set options = ? where id = ?", [json.dumps(wrong), analysis]
            )

    def joins_exactly(analysis):
        rows = server.client.get(f"/comparisons/{analysis}/rows?limit=2000")["items"]
        named = {one["target"]["name"]: one["position"] for one in rows if one["target"]}
        row = named[fnmatch.filter(named, "*.qkv.*.parameters.weight")[0]]
        link = f"/api/v1/comparisons/{analysis}/rows/{row}/tensor.npy?side="
        saved = (server.http.get(link + side).raise_for_status() for side in ("target", "golden"))
        return np.array_equal(*(np.load(io.BytesIO(one.content)) for one in saved))

    assert [*map(joins_exactly, (stored, planless, misled))] == [True, True, False]


def test_the_rank_check_jumps_to_a_peer_and_exports(server, corpus, page, audit):  # noqa: F811
    run = upload(server, corpus("pt26-dist-nan") / "target" / "step1")
    path, check = finished(server, "rank-checks", run=run)
    assert check["result"]["verdict"] == "clean"

    page.goto(server.url + path)
    collectives = page.get_by_role("combobox", name="Collectives")
    collectives.select_option(label="Distributed.send.0.forward · Rank 1")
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
