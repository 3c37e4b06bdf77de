"""Dumps that were moved, resaved, cut short or damaged on their way to us."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from probeboard.readers import find_dump
from tests.support.cli import error_of, result_of
from tests.support.dumps import call, only, tensor, write_dump

RESAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be without a bom": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "minified": lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
}
RECORD = '{"data": {"Torch.add.0.forward": %s}}'
BROKEN = {
    "the file is empty": "",
    "expected an object": "[1, 2]",
    'no "data" object': '{"name": "other"}',
    "at line 2": '{"data": {\n"a" 1}}',
    "more text follows": '{"data": {}} {}',
    "Torch.add.0.forward is wrong": RECORD % "3",
    "the shape of": RECORD % json.dumps(call([tensor([1], shape=[-1])])),
    "not a number": RECORD % json.dumps(call([tensor([1], Max="big")])),
    "nest more than": RECORD % f'{{"output": {"[" * 5000}{"]" * 5000}}}',
}


@pytest.fixture
def golden(corpus):
    return corpus("ms26-tensor") / "golden"


@pytest.fixture
def target(corpus, tmp_path):
    return shutil.copytree(corpus("ms26-tensor") / "target", tmp_path / "实验 一")


@pytest.fixture
def expected(corpus, golden):
    return result_of("compare", corpus("ms26-tensor") / "target", golden)


@pytest.mark.parametrize("how", RESAVED)
def test_resaved_json(target, golden, expected, how):
    for path in target.rglob("*.json"):
        path.write_bytes(RESAVED[how](path.read_text()))
    assert result_of("compare", target, golden) == expected


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_with_a_wrapping_folder_and_clutter(
    target, golden, expected, tmp_path_factory, kind
):
    for path in list(target.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    archive = shutil.make_archive(tmp_path_factory.mktemp("packed") / "run", kind, target.parent)
    assert result_of("compare", archive, golden) == expected
    assert result_of("compare", target, golden) == expected


@pytest.mark.parametrize("pattern", ["step0", "proc*", "dump.json"])
def test_any_level_of_the_folder(target, golden, expected, pattern):
    assert result_of("compare", only(target, pattern), golden) == expected


def test_no_stacks(target, golden, expected):
    only(target, "stack.json").unlink()
    expected["suspects"] = [{**suspect, "source": None} for suspect in expected["suspects"]]
    assert result_of("compare", target, golden) == expected


@pytest.mark.parametrize("share", [0.01, 0.3, 0.77, 0.999])
def test_a_cut_off_dump_is_inconclusive(target, corpus, share):
    path = only(target, "dump.json")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    result = result_of("compare", target, corpus("ms26-tensor") / "target")
    assert result["verdict"] == "inconclusive"
    assert any(f"{path}: the file is cut off" in warning for warning in result["warnings"])
    assert result_of("overflow", target)["verdict"] == "inconclusive"


def test_a_cut_off_dump_still_shows_its_fault(target, golden, expected):
    path = only(target, "dump.json")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    found, whole = result_of("compare", target, golden)["suspects"][0], expected["suspects"][0]
    assert 0 < found["consequences"] < whole["consequences"]
    assert found == whole | {"consequences": found["consequences"]}


@pytest.mark.parametrize("content", [None, b"", b"\x93NUMPY\1\0junk"])
def test_a_missing_or_damaged_tensor_is_inconclusive(target, corpus, content):
    path = min(target.rglob("*.npy"))
    path.unlink() if content is None else path.write_bytes(content)
    result = result_of("compare", target, corpus("ms26-tensor") / "target")
    assert (result["verdict"], result["counts"]["unreadable"]) == ("inconclusive", 1)
    assert path.name in result["warnings"][0]


def test_a_large_tensor_with_a_flipped_bit_is_damage_and_not_a_finding(tmp_path):
    values = torch.linspace(1, 2, 100_000)
    for side in ("target", "golden"):
        write_dump(
            tmp_path / side, {"Torch.rand.0.forward": call([], tensor(values, data_name="a.pt"))}
        )
        (tmp_path / side / "step0/rank0/dump_tensor_data").mkdir()
        torch.save(values, tmp_path / side / "step0/rank0/dump_tensor_data/a.pt")
    path = only(tmp_path / "target", "a.pt")
    content = bytearray(path.read_bytes())
    content[content.index(values[500:502].numpy().tobytes()) + 3] ^= 0x80
    path.write_bytes(content)
    result = result_of("compare", tmp_path / "target", tmp_path / "golden")
    assert result["verdict"] == "inconclusive"
    assert any("a.pt" in text and "checksum" in text for text in result["warnings"])


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_a_data_name_cannot_leave_the_dump(golden, tmp_path, way):
    outside = shutil.copy(min(golden.rglob("*.npy")), tmp_path / "outside.npy")
    name = {"relative": "../../../../outside.npy", "absolute": str(outside), "link": "a.npy"}[way]
    dump = write_dump(
        tmp_path / "dump", {"Torch.add.0.forward": call([tensor([1], data_name=name)])}
    )
    (dump / "step0/rank0/dump_tensor_data").mkdir()
    (dump / "step0/rank0/dump_tensor_data/a.npy").symlink_to(outside)
    result = result_of("compare", dump, dump)
    assert result["verdict"] == "inconclusive"
    assert any("outside the dump" in warning for warning in result["warnings"])


@pytest.mark.parametrize("cause", BROKEN)
def test_broken_json_names_the_file_and_the_cause(tmp_path, cause):
    (tmp_path / "dump.json").write_text(BROKEN[cause])
    message = error_of("overflow", tmp_path)
    assert str(tmp_path / "dump.json") in message
    assert cause in message


def test_a_module_inside_itself(tmp_path):
    name = "Module.a.A.forward.0"
    write_dump(tmp_path, {name: call([tensor([1])])})
    (tmp_path / "step0/rank0/construct.json").write_text(json.dumps({name: name}))
    assert f"construct.json: {name} is inside itself" in error_of("overflow", tmp_path)


def test_paths_that_are_not_one_dump(corpus, tmp_path):
    assert "no such file" in error_of("overflow", tmp_path / "absent")
    assert "found no dump" in error_of("overflow", tmp_path)
    assert "holds 2 dumps" in error_of("overflow", corpus("ms26-stats"))


def test_a_path_through_two_dots_keeps_its_step(tmp_path, monkeypatch):
    for step in (0, 1):
        write_dump(tmp_path, {"Torch.abs.0.forward": call([tensor([step])], tensor([step]))}, step)
    monkeypatch.chdir(tmp_path / "step1" / "rank0")
    assert [one.step for one in find_dump(Path("..")).snapshots] == [1]
