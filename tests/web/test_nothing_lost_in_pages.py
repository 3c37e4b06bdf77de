"""Uploads, notes and edits in Chromium: nothing is lost, leaked or mistaken for something else."""

import os
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from probeboard.client import LiveUpload
from tests.support.faults import HELD_STEP, Faults, write_steps
from tests.support.pages import excuse, open_actions, press, settle
from tests.support.server import wait_for
from tests.support.uploads import stored


def choose(page, folder):
    page.get_by_label("Upload a folder").set_input_files(folder)


def imported(server, name, count=1):
    def found():
        runs = [run for run in server.client.items("/runs", search=name) if run["status"] == "done"]
        return len(runs) == count and runs

    return wait_for(found)


@pytest.fixture
def noted(server, tmp_path, request):
    run = server.client.upload(write_steps(tmp_path / "noted", [0]), request.node.name)
    return f"/runs/{run['id']}"


def test_a_folder_is_known_by_its_content_and_sent_without_its_strays(page, server, tmp_path):
    folder = tmp_path / "lookalike"
    folder.mkdir()
    (folder / ".env").write_text("TOKEN=secret")
    page.goto(server.url)
    for count, value in enumerate((1.0, 2.0), 1):
        np.save(folder / "x.npy", np.full(9, value))
        os.utime(folder / "x.npy", (1e9, 1e9))
        choose(page, folder)
        expect(page.locator(".runs tbody tr").filter(has_text="lookalike")).to_have_count(count)
    runs = imported(server, "lookalike", 2)
    assert [list(stored(server, run)) for run in runs] == [["x.npy"]] * 2
    expect(page.get_by_label("Uploads")).to_contain_text("no part of the dump: .env")
    choose(page, folder)
    expect(page.get_by_label("Uploads")).to_contain_text(f"already run {runs[0]['id']}: lookalike")


@pytest.mark.parametrize("part", ["step4", "step4/rank2"])
def test_a_step_or_rank_folder_keeps_its_numbers(page, audit, server, tmp_path, part):
    dump = write_steps(tmp_path / "whole", [0, 4], rank=2)
    page.goto(server.url)
    choose(page, dump / part)
    if "rank" in part:
        page.get_by_role("dialog", name="Which step is rank2").get_by_label("Step").fill("4")
        audit(page)
        press(page, "Upload", exact=True)
    expect(page.locator(".runs")).to_contain_text(name := (dump / part).name)
    (run,) = imported(server, name)
    (snapshot,) = server.client.items(f"/runs/{run['id']}/snapshots")
    assert (snapshot["step"], snapshot["rank"]) == (4, 2)


def test_an_upload_warns_before_leaving_and_frees_its_quota(page, faults, own_server, tmp_path):
    server = own_server(tmp_path / "data", "--quota", "1MB", "--workers", 1)
    for name in ("first", "second"):
        np.save(tmp_path / f"{name}.npy", np.ones(90_000))
    page.goto(server.url)
    held = []
    page.route("**/packs", lambda route: held.append(route), times=1)
    page.get_by_label("Upload an archive").set_input_files(tmp_path / "first.npy")
    wait_for(lambda: page.evaluate("true") and held)
    page.get_by_label("Upload an archive").set_input_files(tmp_path / "second.npy")
    expect(page.get_by_role("alert")).to_contain_text("The server's quota is 1,000,000 bytes")
    excuse(page, faults, "507")

    page.locator("h1").click()  # a browser warns only someone who has used the page
    with page.expect_event("dialog") as leaving:
        page.evaluate("setTimeout(() => location.reload())")
    assert leaving.value.type == "beforeunload"
    leaving.value.dismiss()
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        press(page, "Cancel")
    press(page, "Resume")
    expect(page.locator(".runs")).to_contain_text("second.npy")


def test_an_ending_live_run_offers_no_cancel_and_a_forgotten_run_is_offered_again(
    page, audit, own_server, tmp_path
):
    workers = Faults(tmp_path)
    write_steps(tmp_path / "data/runs/7/received", [0])
    server = own_server(tmp_path / "data", "--workers", 1, env=workers.environment)
    page.goto(server.url)
    expect(page.get_by_label("Set aside")).to_contain_text("Run 7")
    audit(page)
    press(page, "Import again")
    expect(page.locator(".runs")).to_contain_text(re.compile("Run 7.*1 step"))

    LiveUpload(tmp_path / "live", server.url).close()
    with workers.holding() as held:
        server.client.upload(write_steps(tmp_path / "live", [HELD_STEP]), wait=False)
        held()
        page.reload()
        expect(page.locator(".runs .progress")).to_have_count(1)
        expect(page.get_by_role("button", name="Cancel")).to_have_count(0)


def test_a_note_outlasts_a_reload_with_the_cursor_in_it(page, server, noted):
    page.goto(server.url + noted)
    settle(page)
    page.get_by_label("Note", exact=True).press_sequentially("still typing")
    page.reload()
    wait_for(
        lambda: [one["text"] for one in server.client.items(f"{noted}/notes")] == ["still typing"]
    )


def test_an_older_tab_overwrites_no_note(new_page, faults, audit, server, noted):
    colleague, marker, writer = pages = [new_page() for _ in range(3)]
    for page in pages:
        page.goto(server.url + noted)
        expect(page.get_by_label("Note", exact=True)).to_be_visible()
    colleague.get_by_label("Note", exact=True).fill("theirs")
    expect(colleague.locator(".note-form")).to_contain_text("Saved")
    press(marker, "ignore")
    expect(marker.get_by_label("Note", exact=True)).to_have_value("theirs")
    writer.get_by_label("Note", exact=True).fill("mine")
    expect(writer.locator(".conflict blockquote")).to_have_text("theirs")
    excuse(writer, faults, "409")
    audit(writer)
    press(writer, "Keep both")
    expect(writer.locator(".note-form")).to_contain_text("Saved")
    (note,) = server.client.items(f"{noted}/notes")
    assert (note["mark"], note["text"]) == ("ignore", "theirs\nmine")


def test_an_edit_undoes_nothing_of_a_colleagues(page, faults, server, noted):
    name = server.client.get(noted)["name"]
    page.goto(f"{server.url}/?search={name}")
    open_actions(page, name)
    press(page, "Edit…")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name").fill(f"{name} renamed")
    theirs = {"tags": ["npu"], "project": "theirs", "pinned": True}
    server.http.patch(f"/api/v1{noted}", json=theirs).raise_for_status()
    dialog.get_by_label("Tags").fill("mine")
    press(page, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text('its tags to ["npu"]')
    excuse(page, faults, "409")
    dialog.get_by_label("Tags").fill("")
    press(page, "Save")
    expect(dialog).to_have_count(0)
    assert server.client.get(noted).items() >= (theirs | {"name": f"{name} renamed"}).items()


def test_a_refused_download_says_why(page, faults, server, tmp_path):
    folders = write_steps(tmp_path / "changed", [1], wrong_at=1), write_steps(tmp_path / "b", [1])
    comparison = server.client.compare(*map(server.client.register, folders))
    write_steps(folders[0], [1])
    page.goto(f"{server.url}/comparisons/{comparison['id']}")
    page.get_by_text("Download", exact=True).click()
    page.get_by_role("link", name="CSV").click()
    expect(page.locator(".toast.problem")).to_contain_text("A run has changed")
    excuse(page, faults, "409")
    wait_for(lambda: faults)
    assert "A run has changed" in str(faults.pop())
