"""The REST API of a real server."""

import shutil

import pytest

from probeboard.client import JobError, ServerError
from tests.support.cli import result_of, run
from tests.support.dumps import call, tensor, write_dump


@pytest.fixture(scope="module")
def compared(server, corpus):
    runs = [server.client.upload(corpus("pt8-stats") / side) for side in ("target", "golden")]
    return server.client.compare(*runs)


def post_archive(server, path, **fields):
    return server.http.post(
        "/api/v1/runs", files={"archive": (path.name, path.read_bytes())}, data=fields
    )


@pytest.mark.parametrize("case", ["pt26-fp16-overflow", "pt26-dist-nan", "ms26-tensor"])
def test_rest_answers_as_the_command_line_does(server, corpus, case):
    paths = [corpus(case) / side for side in ("target", "golden")]
    target, golden = map(server.client.upload, paths)
    assert server.client.compare(target, golden)["result"] == result_of("compare", *paths)
    assert server.client.overflow(target)["result"] == result_of("overflow", paths[0])


def test_one_request_imports_an_archive(server, corpus, tmp_path):
    shutil.make_archive(tmp_path / "run", "gztar", corpus("pt26-dist-nan"), "target")
    answer = post_archive(server, tmp_path / "run.tar.gz", name="夜间 run")
    made = answer.json()
    assert answer.status_code == 201
    assert (made["name"], made["status"], made["steps"], made["ranks"]) == (
        "夜间 run",
        "done",
        2,
        4,
    )


def test_a_bad_archive_is_a_problem_and_leaves_no_run(server, tmp_path):
    write_dump(tmp_path / "bad", {"Torch.add.0.forward": call([tensor([1])])})
    write_dump(tmp_path / "bad", {"Torch.add.0.forward": 3}, step=1)
    shutil.make_archive(tmp_path / "bad", "zip", tmp_path / "bad")
    answer = post_archive(server, tmp_path / "bad.zip")
    assert answer.status_code == 422
    assert answer.headers["content-type"] == "application/problem+json"
    assert answer.json()["detail"].startswith("bad.zip/step1/rank0/dump.json: the record")
    assert list(server.client.items("/runs", search="bad")) == []


def test_a_failed_upload_holds_no_data(server, tmp_path):
    write_dump(tmp_path / "half", {"Torch.add.0.forward": call([tensor([1])])})
    write_dump(tmp_path / "half", {"Torch.add.0.forward": 3}, step=1)
    with pytest.raises(JobError, match=r"half/step1/rank0/dump\.json"):
        server.client.upload(tmp_path / "half")
    (failed,) = server.client.items("/runs", search="half")
    assert (failed["status"], failed["values"]) == ("failed", 0)
    with pytest.raises(ServerError, match="holds no data"):
        server.client.overflow(failed)


def test_the_tree_leads_to_the_cause(server, compared):
    path, parent, trail = f"/comparisons/{compared['id']}/nodes", -1, []
    while nodes := [n for n in server.client.items(path, parent=parent) if n["worst"] == "born"]:
        parent = nodes[0]["index"]
        trail.append(parent)
    detail = server.client.get(f"{path}/{parent}")
    assert detail["node"]["name"] == "Functional.linear.6.forward"
    assert detail["ancestors"] == trail[:-1]
    (born,) = (row for row in detail["rows"] if row["status"] == "born")
    assert born["target"]["norm"] == pytest.approx(1.5 * born["golden"]["norm"])
    assert detail["target"]["stack"][0]["line"] == detail["golden"]["stack"][0]["line"]


@pytest.mark.parametrize("sort", ["position", "error"])
def test_pages_cover_every_row_once(server, compared, sort):
    path = f"/comparisons/{compared['id']}/rows"
    paged = list(server.client.items(path, sort=sort, step=1, limit=37))
    assert paged == server.client.get(path, sort=sort, step=1, limit=2000)["items"]
    assert sorted(row["position"] for row in paged) == list(range(397))


def test_filters_and_sorting(server, compared):
    path = f"/comparisons/{compared['id']}/rows"
    rows = list(server.client.items(path, sort="error", search="fc1", phase="forward"))
    errors = [row["error"] for row in rows]
    assert errors == sorted(errors, reverse=True)
    assert 0 < len(rows) < 30
    assert {row["status"] for row in server.client.items(path, status="equal")} == {"equal"}


def test_heatmaps(server, compared):
    path = f"/comparisons/{compared['id']}/heatmap"
    heatmap = server.client.get(path)
    born = [
        (row, column)
        for row, statuses in zip(heatmap["rows"], heatmap["statuses"], strict=True)
        for column, status in zip(heatmap["columns"], statuses, strict=True)
        if status == "born"
    ]
    assert born == [("blocks.*.mlp.fc1", "1")]
    assert server.client.get(path, axis="step")["columns"] == ["0", "1"]


def test_nonfinite_statistics_survive_the_database(server, corpus):
    made = server.client.upload(corpus("pt26-fp16-overflow") / "target")
    slots = list(server.client.items(f"/runs/{made['id']}/slots", nonfinite=True))
    seen = {slot[name] for slot in slots for name in ("max", "min")}
    assert seen >= {"NaN", "Infinity", "-Infinity"}


def test_the_export_is_the_command_lines(server, compared, corpus, tmp_path):
    case = corpus("pt8-stats")
    run("compare", case / "target", case / "golden", "--csv", tmp_path / "out.csv")
    exported = server.http.get(f"/api/v1/comparisons/{compared['id']}/export.csv")
    assert exported.content == (tmp_path / "out.csv").read_bytes()


def test_rename_and_delete(server, corpus):
    doomed, kept = (server.client.upload(corpus("ms26-stats") / "golden", name) for name in "ab")
    comparison = server.client.compare(doomed, kept)
    assert server.client.rename_run(doomed, "c")["name"] == "c"
    server.client.delete_run(doomed)
    assert server.http.get(f"/api/v1/comparisons/{comparison['id']}").status_code == 404
    assert not (server.data / "runs" / str(doomed["id"])).exists()
    assert len(list(server.client.items(f"/runs/{kept['id']}/slots"))) == kept["values"]


def test_a_dump_registered_in_place_is_left_there(server, corpus):
    path = corpus("ms26-stats") / "golden"
    server.client.delete_run(server.client.register(path))
    assert list(path.rglob("dump.json"))


def test_only_allowed_folders_can_be_registered(server, tmp_path_factory):
    with pytest.raises(ServerError, match="allow-folder") as refusal:
        server.client.register(f"{tmp_path_factory.getbasetemp()}/../absent")
    assert refusal.value.status == 403


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("runs/99999", 404),
        ("runs/x", 422),
        ("runs?cursor=abc", 422),
        ("runs?limit=0", 422),
        ("x", 404),
    ],
)
def test_errors_are_problem_documents(server, path, status):
    answer = server.http.get(f"/api/v1/{path}")
    assert answer.status_code == answer.json()["status"] == status
    assert answer.headers["content-type"] == "application/problem+json"


def test_the_openapi_document_types_the_result(server):
    schemas = server.http.get("/openapi.json").json()["components"]["schemas"]
    assert set(schemas["ComparisonResult"]["properties"]) >= {"verdict", "suspects", "counts"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_an_option_file_is_read_as_it_was_saved(server, encoding):
    def read(content):
        return server.http.post(
            "/api/v1/comparisons/option-files", files={"file": ("m.yaml", content)}
        )

    text = "# 映射\r\n注意力: attention\r\n"
    assert read(text.encode(encoding)).json() == {"label": "m.yaml", "text": text}
    assert "m.yaml: it is a workbook" in read(b"PK\x03\x04").json()["detail"]
