"""A comparison by token: its API, its page and its report."""

import pytest
import torch
from playwright.sync_api import expect

from benchmarks.planted import layouts
from probeboard.collector import Probe
from tests.support.decoders import documents, transformer

DOWN = "model.layers.1.mlp.down_proj"


def record(folder, layout=layouts.decoded, lengths=(12,), seed=0):
    layouts.FAULTS["while decoding"].plant(broken := transformer(), DOWN)
    sides = ("target", broken, layout), ("golden", transformer(), layouts.right_padded)
    for name, model, own in sides:
        with Probe(model, folder / name) as probe, probe.step(), torch.no_grad():
            own(model, documents(*lengths, seed=seed))
    return folder / "target", folder / "golden"


@pytest.fixture(scope="module")
def comparison(server, tmp_path_factory):
    runs = record(tmp_path_factory.mktemp("tokens"))
    return f"/comparisons/{server.client.compare(*map(server.client.upload, runs))['id']}"


def test_the_api_shows_where_and_when_the_error_begins(server, comparison):
    drawn = server.client.get(f"{comparison}/tokens")
    assert [column["is_decoded"] for column in drawn["columns"]] == [False] * 8 + [True] * 4
    wrong = {
        name: [value > 0.01 for value in line]
        for name, line in zip(drawn["rows"], drawn["values"], strict=True)
    }
    assert next(name for name, flags in wrong.items() if any(flags)) == DOWN
    assert wrong[DOWN] == [False] * 8 + [True] * 4
    gaps = [column["log_prob_gap"] for column in drawn["columns"]]
    assert [gap is not None for gap in gaps] == [False] * 7 + [True] * 4 + [False]


def test_a_click_on_a_token_opens_its_call(page, audit, server, comparison):
    page.goto(f"{server.url}{comparison}")
    expect(page.locator(".suspects .tokens")).to_contain_text("0:9")
    cells = page.get_by_role("img", name="Layer by token").locator(".nsewdrag")
    box = cells.bounding_box()
    cells.click(position={"x": box["width"] * 0.9, "y": 5}, force=True)
    expect(page.locator("[role=row][aria-selected=true]")).to_contain_text("embed_tokens")
    expect(page.get_by_role("img", name="Log-probability gap")).to_be_visible()
    audit(page)


def test_the_report_has_the_tokens_too(page, server, comparison, tmp_path):
    report = tmp_path / "report.html"
    report.write_bytes(server.http.get(f"/api/v1{comparison}/report.html").content)
    page.goto(report.as_uri())
    row = page.locator("table.tokens tr", has_text=DOWN)
    expect(row.locator("td.heat-4")).to_have_count(4)
    expect(page.locator("table.tokens .gap rect")).to_have_count(4)


def test_ranks_that_are_each_joined_by_token_are_all_kept(server, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        runs = record(tmp_path, layouts.left_padded, (12, 9), seed=rank)
    uploaded = [server.client.upload(run) for run in runs]
    path = f"/comparisons/{server.client.compare(*uploaded)['id']}"
    assert [one["rank"] for one in server.client.get(f"{path}/snapshots")["items"]] == [0, 1]
