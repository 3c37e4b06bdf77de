import shutil

from playwright.sync_api import expect

from tests.support.dumps import call, tensor, write_dump
from tests.support.server import running_server


def test_from_upload_to_cause(page, corpus, tmp_path):
    case = corpus("pt26-fp16-overflow")
    archive = shutil.make_archive(tmp_path / "fp32", "zip", case / "golden")
    with running_server(tmp_path / "data") as server:
        page.goto(server.url)
        page.get_by_label("Upload a dump folder").set_input_files(case / "target")
        page.get_by_label("target as target").check()
        page.get_by_label("or an archive").set_input_files(archive)
        page.get_by_label("fp32 as golden").check()
        page.get_by_role("button", name="Compare").click()

        expect(page.locator(".suspects li").first).to_contain_text("blocks.1.mlp.fc2")
        expect(page.locator(".tabulator-selected")).to_contain_text("Functional.linear.7.forward")
        expect(page.locator("#details .values")).to_contain_text("Inf")
        expect(page.locator("#details .stack")).to_have_count(2)
        expect(page.locator("#heatmap")).to_contain_text("blocks.*.mlp.fc2")

        page.goto(server.url)
        page.get_by_role("button", name="Find overflow").last.click()
        expect(page.locator(".suspects li")).to_contain_text("Functional.linear.7.forward")
        expect(page.locator("#harmless")).to_contain_text("Tensor.masked_fill.0.forward")
        page.wait_for_load_state("networkidle")


def test_nan_across_ranks(page, server, corpus):
    analysis = server.client.overflow(server.client.upload(corpus("pt26-dist-nan") / "target"))
    page.goto(f"{server.url}/overflow-analyses/{analysis['id']}")
    expect(page.locator(".suspects li")).to_contain_text("Torch.log.0.forward at step 1, rank 1")
    expect(page.locator("#spread")).to_contain_text("from rank 0")
    expect(page.locator("#details .values")).to_contain_text("NaN")


def test_names_stay_text(page, server, tmp_path):
    name = "Module.<b class=markup>x</b>.A.forward.0"
    target, golden = (
        server.client.upload(
            write_dump(tmp_path / str(value), {name: call([tensor([1])], tensor([value]))}),
            "<b class=markup>run</b>",
        )
        for value in (1, 2)
    )
    page.goto(f"{server.url}/comparisons/{server.client.compare(target, golden)['id']}")
    for part in ("h1", ".suspects", "#tree", "#details", "#heatmap"):
        expect(page.locator(part)).to_contain_text("<b class=markup>")
    expect(page.locator(".markup")).to_have_count(0)


def test_the_demo_is_already_compared(page, tmp_path):
    with running_server(tmp_path, command="demo") as demo:
        page.goto(demo.url)
        for verdict in ("diverged", "noise", "overflow"):
            expect(page.locator(f"#analyses .{verdict}").first).to_be_visible()


def test_the_api_reference_needs_no_other_host(page, server):
    page.goto(f"{server.url}/docs")
    expect(page.locator("main")).to_contain_text("POST /api/v1/comparisons")


def test_a_page_for_nothing(server):
    answer = server.http.get("/comparisons/99999")
    assert answer.status_code == 404
    assert "There is no comparison 99999" in answer.text
