"""An operator check, from its live upload to its page."""

import re
import shutil

import pytest
import torch
from playwright.sync_api import expect

from tests.support.cli import result_of, run
from tests.support.kernels import Broken, checked, named, one_element, training
from tests.support.server import wait_for


@pytest.fixture(scope="module")
def check(server, tmp_path_factory):
    """The folder, what the CLI says of it, and its analysis on the server."""
    folder, train = tmp_path_factory.mktemp("check"), training(dtype=torch.bfloat16, steps=2)
    broken = Broken("aten.gelu_backward", one_element)
    result = checked(folder, train, broken, server=server.url, name="one element")

    def imported():
        runs = server.client.get("/runs")["items"]
        return next((r for r in runs if r["name"] == "one element" and r["steps"] == 2), None)

    started = server.http.post("/api/v1/operator-checks", json={"run": wait_for(imported)["id"]})
    return folder, result, server.settled(f"/operator-checks/{started.json()['id']}")


def test_the_server_answers_as_the_cli_does(server, check, tmp_path):
    folder, result, analysis = check
    assert analysis["result"] == result
    run("ops", folder, "--csv", tmp_path)
    table = server.http.get(f"/api/v1/operator-checks/{analysis['id']}/details.csv")
    assert table.text == (tmp_path / "accuracy_checking_details.csv").read_text()


def test_another_machine_replays_the_upload(server, check, tmp_path):
    archive = tmp_path / "run.tar"
    assert run("export", check[2]["run"], archive, "--server", server.url).exit_code == 0
    with Broken("aten.gelu_backward", one_element):
        result = result_of("replay", archive, tmp_path / "report", "--include", "gelu")
    assert named(result) == ["aten.gelu_backward"]


def test_a_dump_is_refused(server, corpus):
    dump = server.client.upload(corpus("pt26-l0") / "target")
    started = server.http.post("/api/v1/operator-checks", json={"run": dump["id"]}).json()
    assert "probeboard replay" in server.settled(f"/operator-checks/{started['id']}")["error"]


def test_from_the_operator_to_the_wrong_element(server, check, page, new_page, audit):
    address = f"{server.url}/operator-checks/{check[2]['id']}"
    page.goto(address)
    expect(page.locator(".operators tbody tr").first).to_contain_text("aten.gelu_backward")
    expect(page.locator(".worst [aria-current=true]")).to_contain_text("kernels.py")
    expect(page.locator(".judged")).to_contain_text("beyond its bound in 1 of 2048 elements")
    audit(page)
    page.get_by_role("button", name="aten.addmm", exact=True).click()
    expect(page.locator(".judged")).to_contain_text("Within its bound")
    expect(page.locator(".details")).to_contain_text("aten.addmm")
    page.locator(".values").get_by_role("button", name="Inspect").last.click()
    expect(page.get_by_role("dialog")).to_contain_text(
        'OpCheck("checks/tensors", save=["aten.addmm"]'
    )
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("row="))
    page.locator(".suspects").get_by_role("button", name="Inspect").click()
    expect(page.get_by_role("dialog")).to_contain_text("Largest difference")
    expect(page.get_by_role("dialog")).to_contain_text("[0, 0, 0]")

    chinese = new_page(locale="zh-CN", color_scheme="dark")
    chinese.goto(address)
    expect(chinese.locator(".judged")).to_contain_text("超出界限")
    audit(chinese)


def test_a_table_is_refused_once_its_run_has_changed(server, check, tmp_path):
    folder = shutil.copytree(check[0], tmp_path / "in place")
    request = {"run": server.client.register(folder)["id"]}
    path = (
        f"/operator-checks/{server.http.post('/api/v1/operator-checks', json=request).json()['id']}"
    )
    server.settled(path)
    shutil.copytree(folder / "step1", folder / "step2")
    tables = [f"/api/v1/operator-checks/{check[2]['id']}/result.csv", f"/api/v1{path}/result.csv"]
    assert len({server.http.get(table).raise_for_status().text for table in tables}) == 1
    shutil.rmtree(folder)
    checked(folder, training(dtype=torch.bfloat16, steps=2))
    refusal = server.http.get(f"/api/v1{path}/details.csv")
    assert (refusal.status_code, "The run has changed" in refusal.text) == (409, True)
