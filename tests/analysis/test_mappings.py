import json
import pickle

import pytest

from probeboard.analysis.align import align, mapping_text
from probeboard.analysis.options import CompareOptions, OptionFile
from probeboard.readers import find_dump
from tests.support.cli import error_of, result_of
from tests.support.dumps import call, tensor, write_dump


def step(value):
    return call([tensor([value, 0])], tensor([value + 1, 0]))


# No name or value agrees, so only a mapping can pair these.
TARGET = {
    "Functional.minus.0.forward": call([tensor([1, 2]), tensor([3, 4, 5])], tensor([6])),
    "Cell.net.first.Plain.forward.0": step(10),
    "Cell.net.second.Plain.forward.0": step(20),
    "Cell.net.Net.forward.0": step(30),
    "Cell.net.first.Plain.backward.0": step(40),
}
GOLDEN = {
    "Torch.rsub.0.forward": call([tensor([7, 8, 9])], tensor([60]), other=tensor([9, 9])),
    "Module.body.a.Left.forward.0": step(100),
    "Module.body.b.Right.forward.0": step(200),
    "Module.body.Body.forward.0": step(300),
    "Module.body.b.Right.backward.0": step(400),
}
FIRST, SECOND = "Cell.net.first.Plain.forward.0", "Cell.net.second.Plain.forward.0"
LEFT, RIGHT = "Module.body.a.Left.forward.0", "Module.body.b.Right.forward.0"


@pytest.fixture
def dumps(tmp_path):
    return write_dump(tmp_path / "target", TARGET), write_dump(tmp_path / "golden", GOLDEN)


def aligned(dumps, *texts):
    options = CompareOptions.parse(OptionFile("names.yaml", text) for text in texts)
    return align(*(find_dump(path).snapshots[0].read() for path in dumps), options.mappings)


def pairs(dumps, *texts):
    alignment = aligned(dumps, *texts)
    rows = zip(alignment.target_slot, alignment.golden_slot, strict=True)
    return {
        alignment.target.slot_name(ours): alignment.golden.slot_name(theirs)
        for ours, theirs in rows
        if min(ours, theirs) >= 0
    }


@pytest.mark.parametrize(
    "text",
    [
        "net.first.Plain: body.b.Right",
        "Cell.net.first.Plain: Module.body.b.Right",
        "net.first: body.b",
        "TopLayer:\n\tnet:\xa0body\nNet\uff1a\n\tfirst\uff1ab",
        '{\n\t"net.first": "body.b"\n}',
        "net: body\n---\nfirst: b",
        "TopLayer: {net: body}\nNet: {first: b}",
        mapping_text({FIRST: RIGHT}),
        f"{FIRST}.output.0: {RIGHT}.output.0",
    ],
)
def test_each_kind_pairs_a_module_and_its_backward(dumps, text):
    assert f"{FIRST}.output.0" not in pairs(dumps)
    found = pairs(dumps, text)
    assert found[f"{FIRST}.output.0"] == f"{RIGHT}.output.0"
    assert "Cell.net.first.Plain.backward.0.output.0" in found


@pytest.mark.parametrize("start", ["- ", "  "])
@pytest.mark.parametrize("output", ["output", "outputs"])
def test_an_api_mapping_pairs_the_arguments_that_it_lists(dumps, start, output):
    text = (
        f"{start}ms_api: Functional.minus\n  pt_api: Torch.rsub\n  ms_args: [0, 1]\n"
        f"  pt_args: [other, 0]\n  ms_{output}: [0]\n  pt_{output}: [0]"
    )
    found = pairs(dumps, text)
    assert {name: found[name] for name in found if "minus" in name} == {
        "Functional.minus.0.forward.input.0": "Torch.rsub.0.forward.input.other",
        "Functional.minus.0.forward.input.1": "Torch.rsub.0.forward.input.0",
        "Functional.minus.0.forward.output.0": "Torch.rsub.0.forward.output.0",
    }


def test_files_combine_and_the_later_line_wins(dumps):
    found = pairs(dumps, "net.first: body.a\nnet.second: body.b", mapping_text({SECOND: LEFT}))
    assert found[f"{SECOND}.output.0"] == f"{LEFT}.output.0"
    assert f"{FIRST}.output.0" not in found


@pytest.mark.parametrize("name", ["net.first", FIRST, f"{FIRST}.output.0"])
@pytest.mark.parametrize("nothing", ["null", "N/A", ""])
def test_a_line_can_unpair(dumps, name, nothing):
    same = dumps[0], dumps[0]
    found = pairs(same, f"{name}: {nothing}")
    assert f"{FIRST}.output.0" not in found
    assert found[f"{SECOND}.output.0"] == f"{SECOND}.output.0"


@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        ("net.frist.Plain: body.a.Left", "net.first.Plain"),
        ("net.first.Plain: body.a.Lft", "body.a.Left"),
        (f"{FIRST}.output.1: {LEFT}.output.0", f"{FIRST}.output.0"),
        ("Nett: {first: a}", "Net"),
        ("Net: {secnd: a}", "second"),
        ("- {ms_api: Functional.minus, pt_api: Torch.sub}", "Torch.rsub"),
    ],
)
def test_an_idle_line_is_reported_with_the_nearest_name(dumps, tmp_path, text, nearest):
    (file := tmp_path / "names.yaml").write_text(text)
    warnings = result_of("compare", *dumps, "--mapping", file)["warnings"]
    (warning,) = (one for one in warnings if one.startswith(str(file)))
    assert warning.endswith(f"The nearest name is {nearest}.")


def test_a_line_that_one_rank_uses_is_not_idle(dumps, tmp_path):
    for dump in dumps:
        write_dump(dump, {"Module.head.Head.forward.0": step(1)}, rank=1)
    (file := tmp_path / "names.yaml").write_text("net.first: body.a", encoding="utf-16")
    warnings = result_of("compare", *dumps, "--mapping", file)["warnings"]
    assert not [warning for warning in warnings if "names.yaml" in warning]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing", "holds no mapping"),
        ("a: b\n c: [", "not valid YAML at line 2"),
        ("just words", "expected lines of"),
        ("a: [b, c]", "a must be followed by one name"),
        ("a: b\na: c", "a is given twice"),
        ("- {ms_api: a}", "needs ms_api and pt_api"),
        ("- {ms_api: a, pt_api: b, ms_arg: [0]}", "unknown key ms_arg"),
        ("- {ms_api: a, pt_api: b, ms_args: [0, 1], pt_args: [0]}", "differ in length"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(dumps, tmp_path, text, cause):
    (file := tmp_path / "names.yaml").write_text(text)
    message = error_of("compare", *dumps, "--mapping", file)
    assert message.startswith(f"error: {file}: ")
    assert cause in message


def test_options_survive_json_and_pickling():
    options = CompareOptions.parse([OptionFile("a.yaml", "1.10: on\nNet: {0: 1}")])
    assert options.mappings.names[0][1:] == ("1.10", "on")
    assert CompareOptions.from_json(json.loads(json.dumps(options.to_json()))) == options
    assert pickle.loads(pickle.dumps(options)) == options
