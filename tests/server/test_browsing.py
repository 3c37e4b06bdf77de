"""What the pages draw: trees, charts, tensors, projects and notes."""

import io

import numpy as np
import pytest

from tests.support.cli import result_of
from tests.support.dumps import call, number, tensor, write_dump
from tests.support.tensor_dumps import BAD_ELEMENT, FAULTY_CALL, write_tensor_pair


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    return write_tensor_pair(tmp_path_factory.mktemp("tensors"))


@pytest.fixture(scope="module")
def compared(server, dumps):
    return server.client.compare(*map(server.client.upload, dumps))


@pytest.fixture(scope="module")
def faulty(server, compared):
    """The path of the faulty output, and its call."""
    path = f"/comparisons/{compared['id']}"
    (node,) = server.client.items(f"{path}/nodes", name=FAULTY_CALL)
    detail = server.client.get(f"{path}/nodes/{node['index']}")
    return f"{path}/rows/{detail['rows'][1]['position']}", detail


def send(server, method, path, **body):
    answer = server.http.request(method, f"/api/v1{path}", json=body).raise_for_status()
    return answer.content and answer.json()


def test_a_value_links_to_its_producer_and_its_users(faulty):
    taken, made = faulty[1]["rows"]
    assert taken["producer"]["name"] == "Torch.tanh.0.forward"
    assert [user["name"] for user in made["users"]] == ["Torch.tanh.2.forward"]
    assert (taken["users"], made["producer"]) == ([], None)


def test_one_bad_element_survives_the_reduction(server, faulty):
    grid = server.client.get(f"{faulty[0]}/tensor/grid")
    cell = BAD_ELEMENT[1] // grid["rows"]["width"], BAD_ELEMENT[2] // grid["columns"]["width"]
    assert np.argwhere(grid["sizes"]).tolist() == [list(cell)]
    (worst,) = server.client.get(f"{faulty[0]}/tensor")["worst"]
    assert (worst["index"], worst["values"][0]) == (list(BAD_ELEMENT), 50)


def test_a_download_is_the_saved_tensor(server, dumps, faulty):
    answer = server.http.get(f"/api/v1{faulty[0]}/tensor.npy?side=golden&step=1")
    (saved,) = dumps[1].glob(f"step1/*/*/{FAULTY_CALL}.output.0.npy")
    np.testing.assert_array_equal(np.load(io.BytesIO(answer.content)), np.load(saved))


@pytest.mark.parametrize("query", ["y=1&x=-2", "y=3", "window=,96:97", "window=,,,0:1", "window=a"])
def test_a_grid_outside_the_tensor_is_refused(server, faulty, query):
    assert server.http.get(f"/api/v1{faulty[0]}/tensor/grid?{query}").status_code == 422


def test_a_trend_follows_a_name_through_steps_of_other_structure(server, tmp_path):
    for step in range(3):
        extra = {f"Torch.abs.{n}.forward": call([tensor([9])], tensor([9])) for n in range(step)}
        kept = {"Torch.add.0.forward": call([tensor([1])], tensor([step]))} if step != 1 else {}
        write_dump(tmp_path, extra | kept, step)
    trend = server.client.get(f"/runs/{server.client.upload(tmp_path)['id']}/rows/1/trend")
    assert [(point["step"], point["max"]) for point in trend["target"]] == [(0, 0), (2, 2)]


def test_a_step_of_many_chunks_is_listed_followed_and_noted(server, tmp_path):
    flawed = {0, 127, 128, 600}
    for step in range(3):
        records = {
            f"Torch.a_b.{n}.forward": call(
                [number(n)], tensor([np.nan if n in flawed else n + step])
            )
            for n in range(601)
        }
        lookalike = {"Torch.AxB.599.forward": call([], tensor([-1]))} if step == 2 else {}
        write_dump(tmp_path, lookalike | records, step)
    path = f"/runs/{server.client.upload(tmp_path)['id']}"

    slots = list(server.client.items(f"{path}/slots", limit=300))
    assert [slot["value"] for slot in slots[::2]] == [str(n) for n in range(601)]
    assert [slot["name"] for slot in slots[1::2]] == [f"{name}.output.0" for name in records]
    found = server.client.items(f"{path}/slots", nonfinite=True, limit=1)
    assert [(slot["call"], slot["max"]) for slot in found] == [(n, "NaN") for n in sorted(flawed)]
    trend = server.client.get(f"{path}/rows/{2 * 599 + 1}/trend")["target"]
    assert [point["max"] for point in trend] == [599, 600, 601]
    for name, status in (("Torch.a_b.600.forward", 204), ("torch.a_b.600.forward", 404)):
        note = {"step": 0, "rank": 0, "call": name, "text": "odd"}
        assert server.http.put(f"/api/v1{path}/notes", json=note).status_code == status


def test_a_runs_heatmap_tells_nan_from_no_data_and_from_a_mask(server, tmp_path):
    outputs = {"blocks.0.attn": [-np.inf, 3], "blocks.1.attn": [np.nan], "blocks.1.mlp": [-5, 1]}
    records = {f"Module.{name}.A.forward.0": call([], tensor(y)) for name, y in outputs.items()}
    path = f"/runs/{server.client.upload(write_dump(tmp_path, records))['id']}"
    heatmap = server.client.get(f"{path}/heatmap")
    assert (heatmap["rows"], heatmap["columns"]) == (["blocks.*.attn", "blocks.*.mlp"], ["0", "1"])
    assert heatmap["values"] == [[3, "NaN"], [None, 5]]
    assert server.client.get(f"{path}/heatmap", phase="backward")["rows"] == []
    flawed = server.client.items(f"{path}/tree", nonfinite=True, expanded=True)
    assert [node["module"] for node in flawed] == ["blocks.1.attn"]


def test_a_thinned_profile_keeps_the_one_large_value(server, tmp_path):
    sizes = [1e6 if n == 1777 else 1 for n in range(2500)]
    records = {f"Torch.add.{n}.forward": call([], tensor([size])) for n, size in enumerate(sizes)}
    run = server.client.upload(write_dump(tmp_path, records))
    profile = server.client.get(f"/runs/{run['id']}/profile")
    assert profile["thinned"] and len(profile["points"]) < 1500
    assert [point["node"] for point in profile["points"] if point["value"] > 1] == [1777]


def test_options_mean_what_they_do_on_the_command_line(server, dumps, compared, tmp_path):
    files = {"rules": "ignore: [{name: Torch.tanh.1*}]", "mapping": "Torch.tanh.0.forward: null"}
    flags = ["--baseline", dumps[1]]
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        flags += [f"--{name}", tmp_path / name]
    rules, mapping = ({"label": str(tmp_path / name), "text": files[name]} for name in files)
    runs = {name: compared[name] for name in ("target", "golden")} | {
        "baseline": compared["golden"]
    }
    first = send(server, "POST", "/comparisons", **runs, rules=rules, mappings=[mapping])
    again = send(server, "POST", f"/comparisons/{first['id']}/rerun", pairs={})
    result = server.settled(f"/comparisons/{again['id']}")["result"]
    assert result == result_of("compare", *dumps, *flags) != compared["result"]
    assert again["baseline"] == compared["golden"]

    exported = server.http.get(f"/api/v1/comparisons/{again['id']}/mapping.yaml")
    assert "attachment" in exported.headers["content-disposition"]
    (tmp_path / "mapping").write_text(exported.text)
    assert result_of("compare", *dumps, *flags)["counts"] == result["counts"]
    assert result["counts"]["target_only"] > 0


def test_a_project_compares_newcomers_with_its_one_pinned_run(server, tmp_path):
    def upload(value):
        records = {"Torch.add.0.forward": call([tensor([1])], tensor([value]))}
        return server.client.upload(write_dump(tmp_path / str(value), records))["id"]

    first, second, third = map(upload, (1, 2, 3))
    send(server, "PATCH", f"/runs/{first}", project="港", pinned=True)
    send(server, "PATCH", f"/runs/{second}", project="港", pinned=True, tags=["50%", "npu"])
    send(server, "PATCH", f"/runs/{third}", project="港")
    listed = server.client.items("/analyses", project="港")
    assert [(one["run"], one["golden"]) for one in listed] == [(third, second), (second, first)]
    (project,) = (one for one in server.client.get("/projects")["items"] if one["name"] == "港")
    assert (project["runs"], project["golden"]) == (3, second)
    assert project["disk_bytes"] == sum(file.stat().st_size for file in tmp_path.rglob("*.json"))
    for query in ({"tag": "npu"}, {"search": "0%"}):
        assert [run["tags"] for run in server.client.items("/runs", **query)] == [["50%", "npu"]]


def test_a_note_is_replaced_and_removed(server, compared):
    path, site = f"/runs/{compared['target']}/notes", {"step": 1, "rank": 0, "call": FAULTY_CALL}
    for mark in ("expected", "confirmed"):
        send(server, "PUT", path, **site, mark=mark, text="已知")
    assert [(note["mark"], note["text"]) for note in server.client.items(path)] == [(mark, "已知")]
    send(server, "PUT", path, **site)
    assert list(server.client.items(path)) == []
    assert server.http.put(f"/api/v1{path}", json=site | {"call": "absent"}).status_code == 404
