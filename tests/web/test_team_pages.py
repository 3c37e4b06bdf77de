"""The pages around a comparison, in Chromium: answers, histories, ranks, curves and ways out."""

import re
from math import nan

import numpy as np
import pytest
from playwright.sync_api import expect
from safetensors.numpy import save_file

from probeboard.client import Client
from tests.monitor.runs import Decoder, at, train
from tests.support.cli import run
from tests.support.dumps import call, tensor, write_dump
from tests.support.pages import excuse, open_actions, press, settle
from tests.support.server import wait_for
from tests.support.teams import judged, pinned, write_model, write_ranks

PROJECT = "Équipe/" + "nightly" * 30


@pytest.fixture(scope="module")
def nights(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    pinned(server, write_model(folder / "golden"), PROJECT, "release")
    return [
        judged(server, write_model(folder / str(n), factor), f"night {n}", PROJECT)
        for n, factor in enumerate((1, 1.1, 1.1), 1)
    ]


def compared(server, target, golden):
    runs = [
        server.client.upload(side, f"{side.parent.name} {side.name}") for side in (target, golden)
    ]
    return f"{server.url}/comparisons/{server.client.compare(*runs)['id']}"


def selected(page):
    return page.locator("[role=row][aria-selected=true]")


def click_cell(page, name, across, down):
    """At a share of the heatmap's width and height."""
    settle(page)
    cells = page.get_by_role("img", name=name).locator(".nsewdrag")
    cells.scroll_into_view_if_needed()
    box = cells.bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
    expect(page.locator(".tip:visible")).to_have_count(1)
    page.mouse.down()
    page.mouse.up()


def test_from_a_runs_row_to_the_history_to_a_rule(page, new_page, audit, server, nights):
    page.goto(server.url)
    rows = page.locator(".runs tbody tr")
    expect(rows.first).to_contain_text(
        re.compile("night 3.*diverged.*layers.10.*NaN and Inf clean")
    )
    assert rows.first.locator("td").first.bounding_box()["width"] > 250
    press(page, "layers.10")
    expect(rows).to_have_count(2)
    page.get_by_label("Verdict", exact=True).select_option("identical")
    expect(page.locator(".home")).to_contain_text("No analysis matches")
    press(page, "Show all runs")
    open_actions(page, "release")
    press(page, "Delete…")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("Its pin.*3 comparisons"))
    page.keyboard.press("Escape")

    page.get_by_role("link", name="History").click()
    expect(
        page.get_by_role("heading", name="The runs have diverged since night 2.")
    ).to_be_visible()
    audit(page)
    colleague = new_page(locale="zh-CN", color_scheme="dark")
    colleague.set_viewport_size({"width": 390, "height": 800})
    for address, text in ((server.url, "有偏差"), (page.url, "首个异常运行")):
        colleague.goto(address)
        expect(colleague.locator("main")).to_contain_text(text)
        assert colleague.evaluate("document.documentElement.scrollWidth") <= 390
    audit(colleague)

    click_cell(page, "Modules by run", 0.5, 0.75)
    expect(page.locator("h1")).to_contain_text("night 2")
    expect(selected(page)).to_contain_text("layers.10")
    press(page, "expected")
    press(page, "Make it a rule…")
    expect(page.get_by_label("Tolerance (%)")).to_have_value("20")
    press(page, "Save")
    expect(page.locator(".verdict.noise")).to_contain_text("Project rules in use (1)")
    colleague.reload()
    expect(colleague.locator(".rules")).to_contain_text("module: layers.10")
    expect(colleague.locator(".verdict h2")).to_contain_text("night 3")


def test_the_runs_page_keeps_its_place_and_has_ways_out(page, faults, server, nights, tmp_path):
    page.goto(f"{server.url}/?project=emptied")
    expect(page.locator(".home")).to_contain_text("This project has no runs.")
    press(page, "Show all runs")
    link = page.locator(".runs").get_by_role("link", name="night 1", exact=True)
    link.focus()
    with page.expect_response(re.compile(r"/api/v1/runs\?")):
        server.client.upload(write_model(tmp_path / "newcomer"), project="other")
        page.evaluate("dispatchEvent(new Event('reconnected'))")
    expect(page.locator(".runs")).to_contain_text("newcomer")
    expect(link).to_be_focused()

    page.get_by_label("Project").select_option(PROJECT)
    press(page, "Compare…")
    expect(page.get_by_label("Target", exact=True)).to_have_value(str(nights[-1]["id"]))
    page.keyboard.press("Escape")
    page.get_by_role("searchbox").fill("night")
    broken = write_dump(tmp_path / "broken", {"Torch.add.0.forward": 3})
    page.get_by_label("Upload a folder").set_input_files(broken)
    expect(page.get_by_label("Uploads")).to_contain_text("broken/step0/rank0/dump.json")

    page.goto(f"{server.url}/runs/{nights[0]['id']}")
    page.route("**/export.tar", lambda route: route.fulfill(status=409, json={"detail": "Lost."}))
    page.get_by_label("More").click()
    page.get_by_role("link", name="Download its files").click()
    expect(page.locator(".toast.problem")).to_have_text("Lost.")
    for fault in ("409", "Lost."):
        excuse(page, faults, fault)
    page.get_by_role("button", name="Find NaN and Inf").dblclick()
    page.wait_for_url("**/overflow-analyses/**")
    assert len(list(server.client.items("/overflow-analyses", run=nights[0]["id"]))) == 2


def test_a_rank_check_opens_any_step_and_follows_the_selection(page, audit, server, tmp_path):
    folder = write_ranks(tmp_path / "ranks", {(1, 3): 50}, spoilt=(2, 2))
    page.goto(server.url + judged(server, folder)["answers"][0]["path"])
    steps = page.get_by_label("Step", exact=True)
    expect(steps).to_have_value("1")
    expect(page.locator(".details")).to_contain_text("step 1, rank 3")
    expect(page.locator(".collectives")).to_contain_text("clean")
    steps.select_option("2")
    odd = page.locator(".collectives tr.odd")
    expect(odd).to_contain_text(re.compile("2 odd.*0.50005"))
    audit(page)
    page.locator(".collectives select").select_option("0")
    expect(odd).to_have_count(0)
    page.locator(".suspects li").nth(1).get_by_role("button").first.click()
    expect(odd).to_have_attribute("aria-current", "true")


def test_curves_follow_what_is_clicked(page, server, tmp_path):
    def plant(step, model, optimizer):
        optimizer.param_groups[0]["lr"] *= 3 if step == 8 else 1

    train(tmp_path / "golden", steps=12)
    train(tmp_path / "target", steps=12, plant=plant)
    page.goto(compared(server, tmp_path / "target", tmp_path / "golden"))
    expect(page.get_by_label("Logged", exact=True)).to_have_value("learning_rate")
    expect(page.get_by_label("Statistic")).to_have_value("norm")
    page.locator(".suspects li").nth(1).get_by_role("button").click()
    expect(page.locator(".suspects li").nth(1)).to_have_class("current")
    expect(page.get_by_label("Quantity")).to_have_value("update")
    layer = page.get_by_label("Layer", exact=True)
    layer.focus()
    click_cell(page, "Gradient signs that differ", 0.5, 0.99)
    expect(page.get_by_label("Quantity")).to_have_value("gradient")
    expect(layer).to_have_value(list(dict(Decoder().named_parameters()))[-1])


def test_a_live_page_outlasts_a_network_cut(page, faults, server, tmp_path):
    def live_runs():
        return [one for one in server.client.items("/runs", search="cut") if one["format"]]

    def cut_then_break(model):
        (live,) = wait_for(live_runs)
        assert live["warnings"] == []
        page.goto(f"{server.url}/runs/{live['id']}")
        expect(page.locator(".verdict .badge.live")).to_be_visible()
        expect(page.locator(".warnings")).to_have_count(0)
        page.get_by_text("Environment").click()
        page.context.set_offline(True)
        expect(page.locator(".connection")).to_contain_text("The connection is lost")
        expect(page.locator(".badge.live:visible")).to_have_count(0)
        model.head.bias.data.fill_(nan)

    train(tmp_path, steps=8, plant=at(6, cut_then_break), server=server.url, name="cut")
    page.context.set_offline(False)
    expect(page.locator(".suspects > li").first).to_contain_text("step 6, rank 0")
    expect(page.locator(".connection")).to_be_empty()
    expect(page.get_by_text("version.torch")).to_be_visible()
    faults[:] = [fault for fault in faults if "ERR_INTERNET_DISCONNECTED" not in str(fault)]


def test_how_it_spread_follows_the_suspect(page, server, tmp_path):
    good, bad = tensor([1, 2]), tensor([nan, 2])
    for step, names in enumerate(("ab", "cd")):
        records = [call([given], bad) for given in (good, bad)]
        write_dump(
            tmp_path,
            dict(zip([f"Module.{n}{n}.M.forward.0" for n in names], records, strict=True)),
            step,
        )
    page.goto(server.url + judged(server, tmp_path)["answers"][0]["path"])
    expect(page.locator(".lane")).to_contain_text("bb")
    press(page, "cc")
    expect(page.locator(".lane")).to_contain_text(re.compile("Module.cc.*dd"))


def test_a_comparison_has_no_dead_end(page, server, tmp_path):
    def write(side, factor, name, **extra):
        x, y = tensor([1, 2]), tensor([3, 4])
        backward = {"input": [y], "output": [tensor([5 * factor, 6])]}
        records = {f"{name}.forward": call([x], y), f"{name}.backward": backward}
        write_dump(tmp_path / side, records)
        return write_dump(tmp_path / side, records | extra, step=1)

    more = {"Torch.clone.0.forward": call([tensor([8, 9])], tensor([8, 9]))}
    address = compared(
        server, write("target", 2, "Torch.mul.0", **more), write("golden", 1, "Torch.mul.7")
    )
    page.goto(f"{address}?view=heatmap")
    expect(page.get_by_label("Phase").last).to_have_value("backward")
    page.goto(f"{address}?step=0&rank=0&micro_step=5")
    expect(page.get_by_label("Micro step")).to_have_value("5")
    page.locator(".calls").get_by_role("button", name="Clear the filters").click()
    lines = page.locator(".grid-body [role=row]")
    expect(lines).to_have_count(2)

    press(page, "Pair with…")
    lines.first.click()
    expect(page.locator(".details")).to_contain_text("The partner must be a backward call.")
    pairs = {"pairs": {"Torch.mul.0.forward": "Torch.mul.7.backward"}}
    refused = server.http.post(f"{address.replace(server.url, '/api/v1')}/rerun", json=pairs)
    assert "different phases" in refused.json()["detail"]
    press(page, "Discard")
    press(page, "Unpair")
    page.reload()
    expect(page.locator(".pairing-bar")).to_contain_text("Torch.mul.0.forward ↔ nothing")

    for search in ("Torch.mul.7.forward.output.0", "BACKWARD mul.0"):
        page.get_by_role("searchbox").fill(search)
        expect(page).to_have_url(re.compile(f"search={search[:8]}"))
        settle(page)
        expect(lines).to_have_count(1)
    press(page, "2 target only")
    expect(page.get_by_label("Step", exact=True)).to_have_value("1")
    expect(selected(page)).to_contain_text("Torch.clone.0")


def test_a_checkpoint_shows_its_nan_and_unequal_shapes_are_explained(page, server, tmp_path):
    for side, rows in (("target", 4), ("golden", 6)):
        weights = {f"layers.{n}.weight": np.ones((3, 3), np.float32) for n in range(60)}
        weights["layers.40.weight"] = np.full((rows, 3), nan if side == "target" else 1, np.float32)
        (tmp_path / side).mkdir()
        save_file(weights, tmp_path / side / "model.safetensors")
    page.goto(compared(server, tmp_path / "target", tmp_path / "golden"))
    press(page, "Inspect", exact=True)
    expect(page.get_by_role("note")).to_contain_text(
        "[4, 3] and the golden tensor is float32 [6, 3]"
    )
    page.locator(".inspector").get_by_label("Show", exact=True).select_option("golden")
    expect(page.locator(".inspector .hint code")).to_have_text("[0:6, 0:3]")
    with page.expect_download() as download:
        page.get_by_role("link", name="golden.npy").click()
    assert download.value.suggested_filename == "layers.40.weight.step0.rank0.golden.npy"
    page.keyboard.press("Escape")

    page.locator("h1 a").first.click()
    expect(selected(page)).to_contain_text(re.compile("40.*NaN or Inf"))
    press(page, "Heatmap")
    page.get_by_label("Columns").select_option("step")
    expect(page.locator(".heatmap")).to_contain_text("layers.59")
    page.get_by_role("group", name="Heatmap").evaluate("box => box.scrollTop = box.scrollHeight")
    page.locator(".split").scroll_into_view_if_needed()
    expect(page.locator(".column-heads")).to_be_in_viewport()


def test_the_report_says_what_the_page_does(server, corpus, tmp_path):
    more = {"Torch.clone.0.forward": call([tensor([8, 9])], tensor([8, 9]))}
    address = compared(server, write_model(tmp_path / "a", 2), write_model(tmp_path / "b", **more))
    path = address.replace(server.url, "/api/v1")
    note = {"step": 0, "rank": 0, "call": "Torch.clone.0.forward", "text": "one\ntwo"}
    golden = server.http.get(path).json()["golden"]
    server.http.put(f"/api/v1/runs/{golden}/notes", json=note).raise_for_status()
    text = server.http.get(f"{path}/report.html").text
    assert all(part in text for part in ("≥100%", " confidence", '"note-text">one\ntwo<'))
    case = corpus("pt26-md5")
    run("compare", case / "target", case / "golden", "--html", tmp_path / "report.html")
    assert re.search(">crc32:[0-9a-f]{8}<", (tmp_path / "report.html").read_text())


def test_a_reader_is_offered_no_change_and_tries_a_request(page, audit, own_server, tmp_path):
    ann, bob = (
        run("token", "create", scope, "--scope", scope, "--data", tmp_path / "data").stdout.strip()
        for scope in ("write", "read")
    )
    team = own_server(tmp_path / "data", "--require-tokens", "--workers", 1)
    writer = Client(team.url, ann)
    comparison = writer.compare(
        *(writer.upload(write_model(tmp_path / f"run{n}", n)) for n in (1, 2))
    )
    page.goto(team.url)
    page.get_by_label("Access token").fill(bob)
    press(page, "Sign in")
    changes = re.compile("Upload|Compare…|Edit|Delete|Pin as|Find NaN|Run again|air with|Unpair")
    for path, part in (
        ("/", ".runs"),
        ("/runs/1", ".values"),
        (f"/comparisons/{comparison['id']}", ".values"),
    ):
        page.wait_for_url(lambda url: "sign-in" not in url)
        page.goto(team.url + path)
        expect(page.locator(part)).to_be_visible()
        expect(page.locator("main")).not_to_contain_text(changes)
        expect(page.locator("textarea")).to_have_count(0)
    page.goto(f"{team.url}/docs")
    page.locator('[data-method=get][data-path="/api/v1/runs/{id}"]').click()
    expect(page.locator("[data-method=delete]")).to_have_count(0)
    page.get_by_role("dialog").get_by_label("id *").fill("2")
    press(page, "Send")
    expect(page.get_by_role("dialog")).to_contain_text(
        re.compile('curl.*/runs/2.*200.*"run2"', re.S)
    )
    audit(page)
