"""What `compare_models` measured, on the page and in the report."""

import copy

import pytest
import torch
from playwright.sync_api import expect

import probeboard
from tests.support.experiments import BATCH, add_noise, deep_net


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_pages_show_impact_isolation_and_the_ranking(page, server, audit, tmp_path):
    golden = deep_net(count=2)
    target = torch.ao.quantization.quantize_dynamic(copy.deepcopy(golden), {torch.nn.Linear})
    add_noise(target.blocks[1].act, 0.8)
    probeboard.compare_models(
        target, golden, lambda model: model(BATCH), path=tmp_path, server=server.url, name="port"
    )
    probeboard.compare(tmp_path / "isolated", tmp_path / "golden", html=tmp_path / "report.html")
    runs = {run["name"]: run for run in server.client.runs()}
    comparison = server.client.compare(runs["port isolated"], runs["port golden"])
    report = (tmp_path / "report.html").as_uri()
    for url in (f"{server.url}/comparisons/{comparison['id']}", report):
        page.goto(url)
        expect(page.locator(".experiment")).to_contain_text("isolated")
        expect(page.locator(".suspects .confirmed")).to_contain_text("confirmed, impact 9")
        page.locator(".ranking summary").click()
        expect(page.locator(".ranking li")).to_have_count(5)
        audit(page)
