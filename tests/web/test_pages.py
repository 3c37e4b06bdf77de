"""The dashboard in Chromium, against a real server."""

import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from probeboard.client import LiveUpload
from probeboard.web.rendering import STATIC
from tests.support.cli import run
from tests.support.dumps import call, tensor, write_dump
from tests.support.faults import HELD_STEP, Faults, write_steps
from tests.support.pages import excuse, open_actions, press, settle
from tests.support.server import wait_for
from tests.support.tensor_dumps import BAD_ELEMENT, FAULTY_CALL, write_tensor_pair

CAUSE = "Functional.linear.6"


@pytest.fixture(scope="module")
def decoder(server, corpus):
    """The page of a comparison in which `blocks.1.mlp.fc1.weight` is scaled."""
    runs = [server.client.upload(corpus("pt8-stats") / side) for side in ("target", "golden")]
    return f"{server.url}/comparisons/{server.client.compare(*runs)['id']}"


def selected(page):
    return page.locator("[role=row][aria-selected=true]")


def centre_of(mark):
    mark.scroll_into_view_if_needed()
    box = mark.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_on(page, mark):
    """Charts listen above their marks, so the mouse goes where the mark is."""
    settle(page)
    page.mouse.move(*centre_of(mark))
    expect(page.locator(".tip:visible")).to_have_count(1)
    page.mouse.down()
    page.mouse.up()


def test_from_upload_to_cause_to_tensor_to_shared_link(new_page, audit, own_server, tmp_path):
    target, golden = write_tensor_pair(tmp_path)
    archive = shutil.make_archive(tmp_path / "trusted", "zip", golden)
    workers = Faults(tmp_path)
    flags = "--root-path", "/tools/pb", "--workers", 1
    server = own_server(tmp_path / "data", *flags, env=workers.environment)
    page = new_page(permissions=["clipboard-read", "clipboard-write"])
    page.goto(f"{server.url}/")
    expect(page.locator(".welcome")).to_contain_text("with Probe(model")
    page.get_by_label("Upload an archive").set_input_files(archive)
    expect(page.locator(".runs tbody tr")).to_contain_text("2 steps · 1 rank ·")
    open_actions(page, "trusted")
    press(page, "Pin as")
    expect(page.locator(".runs")).to_contain_text("pinned golden")
    page.get_by_label("Upload a folder").set_input_files(target)
    expect(page.locator(".analyses")).to_contain_text("diverged")
    audit(page)

    page.locator(".analyses a").click()
    expect(page.locator(".suspects li").first).to_contain_text(FAULTY_CALL)
    expect(selected(page)).to_contain_text("born here")
    expect(page.locator(".values tbody.born")).to_contain_text("output 0")
    press(page, "Inspect", exact=True)
    worst = page.locator(".worst tbody tr")
    expect(worst).to_have_count(1)
    worst.get_by_role("button", name=str(list(BAD_ELEMENT))).click()
    expect(page.locator(".inspector .heatmap-label").filter(has_text="50")).not_to_have_count(0)
    audit(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="target.npy").click()
    assert np.load(download.value.path())[BAD_ELEMENT] == 50
    page.locator(".inspector").get_by_role("button", name="Copy link").click()

    colleague = new_page()
    colleague.goto(wait_for(lambda: page.evaluate("navigator.clipboard.readText()")))
    expect(colleague.locator(".inspector .hint")).to_contain_text("[1, 65:75, 194:206]")
    colleague.keyboard.press("Escape")
    expect(selected(colleague)).to_contain_text("Torch.tanh.1")
    expect(colleague).not_to_have_url(re.compile("row="))

    with workers.holding() as held:
        slow = server.client.upload(write_steps(tmp_path / "slow", [HELD_STEP]), wait=False)
        held()
        page.goto(f"{server.url}/runs/{slow['id']}")
        expect(page.locator(".about-run")).to_contain_text(re.compile("running.*0 / 1"))
        waiting = server.client.compare(slow, slow, wait=False)
        colleague.goto(f"{server.url}/comparisons/{waiting['id']}")
        for job in (colleague, page):
            job.get_by_role("button", name="Cancel").click()
            expect(job.get_by_role("alert")).to_contain_text("It was cancelled.")


def test_the_tree_by_keyboard_and_the_table_by_address(page, audit, decoder):
    page.goto(decoder)
    expect(selected(page)).to_contain_text(CAUSE)
    expect(page.locator(".frames")).to_have_count(2)
    audit(page)
    page.get_by_role("treegrid").press("ArrowLeft")
    expect(selected(page)).to_contain_text("fc1")
    page.keyboard.press("ArrowLeft")
    expect(selected(page)).to_have_attribute("aria-expanded", "false")
    page.keyboard.press("p")
    settle(page)
    expect(selected(page)).to_contain_text(CAUSE)
    press(page, "Functional.gelu.1.forward")
    expect(selected(page)).to_contain_text("inherited")
    page.go_back()
    expect(selected(page)).to_contain_text(CAUSE)

    page.get_by_label("Step", exact=True).select_option("1")
    expect(page).to_have_url(re.compile("step=1"))
    expect(selected(page)).to_contain_text(CAUSE)
    press(page, "Table")
    page.keyboard.press("/")
    page.keyboard.type("FC2")
    expect(page).to_have_url(re.compile("search=FC2"))
    page.get_by_label("Phase").first.select_option("forward")
    press(page, "error")
    expect(page.locator(".calls footer")).to_contain_text("4 calls")
    expect(page.locator(".grid-body [role=row]").first).to_contain_text("blocks.1.mlp.fc2")
    page.reload()
    expect(page.locator(".calls footer")).to_contain_text("4 calls")
    expect(page.locator("[aria-sort=descending]")).to_have_text("error")


def test_charts_drill_in(page, decoder):
    page.goto(f"{decoder}?step=0&rank=0&node=0&view=heatmap")
    expect(page.locator(".heatmap")).to_contain_text("blocks.*.mlp.fc1")
    click_on(page, page.locator(".heatmap-label").filter(has_text="◆"))
    expect(page.locator(".details")).to_contain_text(f"{CAUSE}.forward")
    press(page, "Tree")
    page.get_by_role("treegrid").press("Home")
    expect(selected(page)).not_to_contain_text(CAUSE)
    x, y = centre_of(page.locator(".dots.born"))
    page.mouse.move(x - 60, y)
    page.mouse.down()
    page.mouse.move(x + 60, y)
    page.mouse.up()
    expect(page).to_have_url(re.compile(r"from=\d+&to=\d+"))
    click_on(page, page.locator(".dots.born"))
    expect(selected(page)).to_contain_text(CAUSE)
    press(page, "Inspect", exact=True)
    expect(page.locator(".inspector")).to_contain_text('tensors=["blocks.1.mlp.fc1"]')
    expect(page.locator(".inspector .scatterlayer .point")).to_have_count(4)  # 2 runs of 2 steps


def test_notes_reach_the_report_and_pairs_reach_a_new_comparison(
    new_page, audit, decoder, tmp_path
):
    page = new_page()
    page.goto(decoder)
    page.get_by_label("Note", exact=True).fill("Scaled by the converter")
    press(page, "confirmed")
    expect(selected(page)).to_contain_text("confirmed")
    page.get_by_text("Download", exact=True).press("Enter")
    page.keyboard.press("Tab")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    download.value.save_as(tmp_path / "report.html")
    offline = new_page(offline=True)
    offline.goto((tmp_path / "report.html").as_uri())
    for text in ("blocks.1.mlp.fc1", "Scaled by the converter"):
        expect(offline.locator("main")).to_contain_text(text)
    expect(offline.locator("svg path.born")).to_have_count(1)
    audit(offline)
    links = page.locator(".menu a").evaluate_all("links => links.map((link) => link.href)")
    files = [page.request.get(link).body() for link in links[1:]]
    assert [b"NPU Name" in files[0], files[1][:2], b'"verdict"' in files[3]] == [True, b"PK", True]

    unmatched = page.locator(".grid-body [role=row]").filter(has_text=re.compile(f"{CAUSE}.*only"))
    press(page, "Unpair")
    press(page, "Run again with these")
    expect(page).not_to_have_url(re.compile(re.escape(decoder) + r"\b"))
    page.get_by_label("Show").select_option("unmatched")
    expect(unmatched).to_have_count(4)  # forward and backward, on each side
    settle(page)
    unmatched.first.click()
    press(page, "Pair with…")
    unmatched.nth(1).click()
    press(page, "Pair with this call")
    press(page, "Run again with these")
    expect(page.locator(".verdict")).not_to_contain_text("only")
    expect(selected(page)).to_contain_text(re.compile(f"{CAUSE}.*confirmed.*born here"))


def test_overflow_in_chinese_and_dark_and_then_the_switches(new_page, audit, server, corpus):
    analysis = server.client.overflow(server.client.upload(corpus("pt26-dist-nan") / "target"))
    page = new_page(locale="zh-CN", color_scheme="dark")
    page.goto(f"{server.url}/overflow-analyses/{analysis['id']}")
    expect(page.locator(".suspects .reason")).to_contain_text("NaN 在此处")
    expect(page.locator(".lane strong")).to_have_text(["Rank 1", "Rank 0", "Rank 2", "Rank 3"])
    expect(page.locator(".values")).to_contain_text("NaN")
    audit(page)
    press(page, "来自 rank 0")
    expect(page.locator(".details")).to_contain_text("Distributed.recv.0.forward")
    page.locator("#theme").click()
    press(page, "English")
    expect(page.locator(".suspects .reason")).to_contain_text("is born here")
    expect(page.locator(".card").first).to_have_css("background-color", "rgb(255, 255, 255)")
    page.get_by_role("link", name="Show in the tree").click()
    expect(selected(page)).to_contain_text(re.compile("Distributed.recv.0.*NaN or Inf"))


def test_a_long_list_is_drawn_a_screen_at_a_time_and_names_stay_text(page, server, tmp_path):
    markup = "<b class=markup>x</b>"
    records = {f"Torch.add.{n}.forward": call([tensor([n])], tensor([n + 1])) for n in range(3000)}
    target, golden = (
        server.client.upload(
            write_dump(
                tmp_path / str(value),
                {**records, f"Module.{markup}.A.forward.0": call([tensor([1])], tensor([value]))},
            ),
            markup,
        )
        for value in (1, 2)
    )
    page.goto(f"{server.url}/comparisons/{server.client.compare(target, golden)['id']}")
    for part in ("h1", ".suspects", "[aria-selected=true]", ".details"):
        expect(page.locator(part)).to_contain_text(markup)
    settle(page)
    page.get_by_role("treegrid").press("Home")
    expect(selected(page)).to_contain_text("Torch.add.0")
    page.get_by_role("treegrid").evaluate("grid => grid.scrollTop = grid.scrollHeight / 2")
    expect(page.get_by_role("treegrid")).to_contain_text("Torch.add.1505")
    assert page.get_by_role("treegrid").get_by_role("row").count() < 60
    press(page, "Heatmap")
    expect(page.locator(".heatmap")).to_contain_text(markup)
    expect(page.locator(".markup")).to_have_count(0)


def test_a_dropped_folder_resumes_and_can_be_tagged_and_deleted(page, faults, server, tmp_path):
    folder = write_dump(tmp_path / "dropped", {"Torch.add.0.forward": call([tensor([7])])})
    page.goto(f"{server.url}/?search=dropped")
    expect(page.locator(".title-bar")).to_be_visible()
    mishaps = iter([lambda route: route.abort(), lambda route: route.fulfill(status=500)])
    page.route("**/packs", lambda route: next(mishaps)(route), times=2)
    drag = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 400, "data": drag})
    press(page, "Resume")  # after the lost connection, it tried again by itself
    row = page.locator(".runs tbody tr")
    expect(row).to_contain_text("1 value")
    for refusal in ("ERR_FAILED", "500"):
        excuse(page, faults, refusal)

    open_actions(page, "dropped")
    press(page, "Edit…")
    page.get_by_role("dialog").get_by_label("Tags").fill("npu, nightly")
    press(page, "Save")
    expect(row.locator(".chip")).to_have_text(["nightly", "npu"])
    open_actions(page, "dropped")
    press(page, "Delete…")
    press(page, "Delete", exact=True)
    expect(page.locator("main")).to_contain_text("No run matches")


def test_a_bad_mapping_file_is_named_in_the_form(page, faults, decoder):
    page.goto(decoder)
    press(page, "Run again…")
    page.get_by_text("Baseline, mappings and rules").click()
    broken = {"name": "名字.yaml", "mimeType": "text/yaml", "buffer": "a: [".encode("utf-16")}
    page.get_by_label("Mapping files").set_input_files(broken)
    expect(page.locator("dialog .chip")).to_contain_text("名字.yaml")
    press(page, "Compare", exact=True)
    expect(page.locator("dialog .problem")).to_contain_text("名字.yaml")
    excuse(page, faults, "422")


def test_a_vector_is_inspected_by_its_one_index(page, server, tmp_path):
    for side in ("target", "golden"):
        bias = np.linspace(1, 2, 40, dtype=np.float32)
        bias[17] += side == "target"
        (tmp_path / side).mkdir()
        np.save(tmp_path / side / "bias.npy", bias)
    runs = [server.client.upload(tmp_path / side) for side in ("target", "golden")]
    page.goto(f"{server.url}/comparisons/{server.client.compare(*runs)['id']}")
    press(page, "Inspect", exact=True)
    page.locator(".worst").get_by_role("button", name="[17]", exact=True).click()
    expect(page.locator(".inspector .hint code")).to_have_text("[11:23]")
    expect(page.get_by_label("Rows", exact=True)).to_have_count(0)


def test_a_live_run_gains_steps_and_names_the_one_it_cannot_read(new_page, server, tmp_path):
    folder = write_steps(tmp_path / "growing", [0, 1, 2])
    first, broken, last = sorted(folder.glob("*/*/dump.json"))
    broken.write_text('{"data": {"Torch.add.0.forward": 3}}')
    live = LiveUpload(folder, server.url)
    live.publish(first)
    (run,) = wait_for(lambda: list(server.client.items("/runs", search="growing")))
    page = new_page(locale="zh-CN")
    page.goto(f"{server.url}/runs/{run['id']}")
    expect(page.locator(".badge.live")).to_have_text("实时")
    expect(selected(page)).to_contain_text("Torch.relu.0")
    live.publish(broken, last)
    live.close()
    expect(page.get_by_label("Step", exact=True).locator("option")).to_have_text(
        ["Step 0", "Step 2"]
    )
    expect(page.locator(".warnings")).to_contain_text(re.compile("step1/rank0/dump.json.*已略去"))
    expect(page.locator(".about-run > p .badge")).to_have_count(0)


def test_the_demo_behind_a_sign_in(page, audit, own_server, tmp_path):
    secret = run("token", "create", "ann", "--data", tmp_path).stdout.strip()
    tokens = {"PROBEBOARD_REQUIRE_TOKENS": "true"}
    demo = own_server(tmp_path, command="demo", env=tokens)
    page.goto(f"{demo.url}/docs")
    audit(page)
    page.get_by_label("Access token").fill(secret)
    press(page, "Sign in")
    expect(page.locator("main")).to_contain_text("POST /api/v1/comparisons")
    page.get_by_role("link", name="Runs").click()
    for verdict in ("diverged", "noise", "overflow"):
        expect(page.locator(f".analyses .{verdict}").first).to_be_visible()
    page.get_by_role("link", name="API").click()  # the runs page polls, and would be refused
    page.wait_for_url("**/docs")
    press(page, "Sign out")
    expect(page).to_have_url(f"{demo.url}/sign-in")


def test_a_page_for_nothing_and_the_policy_of_every_page(server):
    for path, text in {
        "/comparisons/99999": "no comparison 99999",
        "/runs/1/x": "Not found",
    }.items():
        answer = server.http.get(path, headers={"Accept": "text/html"})
        assert (answer.status_code, text in answer.text) == (404, True)
        policy = answer.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
        assert server.http.get(path).json()["status"] == 404


def test_a_browser_keeps_a_script_only_under_the_address_of_its_content(server):
    *_, script = re.findall(r'<script type="module" src="(.*?)"', server.http.get("/").text)
    answer = server.http.get(script)
    assert answer.content == (STATIC / "js/pages/runs.js").read_bytes()
    assert "immutable" in answer.headers["cache-control"]
    assert server.http.get("/static/js/older/pages/runs.js").headers["cache-control"] == "no-cache"
    for absent in ("absent.js", "js/older/absent.js", "js/older/%2e%2e/icon.svg"):
        assert server.http.get(f"/static/{absent}").status_code == 404


def test_a_page_names_every_module_that_it_starts_with(page, server):
    page.goto(server.url)
    expect(page.get_by_role("heading", name="Runs").first).to_be_visible()
    kinds = "performance.getEntriesByType('resource').map((one) => new URL(one.name).pathname)"
    loaded = {path for path in page.evaluate(kinds) if "/static/js/" in path}
    named = re.findall(r'"(/static/js/.*?)"', server.http.get("/").text)
    assert (sorted(loaded), len(loaded) > 10) == (sorted(named), True)
