"""No credential and no user's text is written, or shown of files that hold them."""

import filecmp
import io
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probeboard.core.capture import read_chunks
from probeboard.core.masking import MASKED, mask_environment, mask_message, mask_source, mask_value
from probeboard.readers import find_dump
from probeboard.readers.masked_copies import write_masked_copy
from tests.support import dumps
from tests.support.captures import trace_of
from tests.support.cli import result_of, run
from tests.support.frozen import thaw

PROGRAM = Path(__file__).with_name("leaky.py")
UNMASKED = Path(__file__).parents[1] / "data" / "unmasked.tar.xz"  # by the first release
HUB_TOKEN = "hf_" + "aBcD" * 8


def record(folder, *ending):
    subprocess.run([sys.executable, PROGRAM, folder, *ending], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return record(tmp_path_factory.mktemp("new"))


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    shutil.unpack_archive(UNMASKED, folder)
    return folder


def written(folder):
    """All the text in a folder's files, unpacked."""
    texts = [path.read_text() for path in folder.rglob("*.json")]
    for path in folder.rglob("*.probe"):
        with path.open("rb") as file:
            texts += [json.dumps(chunk.fields) for chunk in read_chunks(file)]
    return "".join(texts)


def shown(path):
    """All the text that the readers hand on."""
    dump = find_dump(path)
    traces = [snapshot.read() for snapshot in dump.snapshots]
    parts = [(one.stacks, one.slots.forms, one.slots.value.tolist()) for one in traces]
    return str([dump.environment, parts])


@pytest.mark.parametrize("kind", ["capture", "monitor", "checks"])
def test_no_secret_is_written_or_shown(new, old, kind):
    assert "canary" in written(old / kind)
    for text in (written(new / kind), shown(old / kind)):
        assert "canary" not in text
        assert "987654321" not in text


def test_options_are_kept(new):
    assert {"mean", "sum"} <= set(trace_of(new / "capture").slots.value)
    environment = find_dump(new / "capture").environment
    kept = [environment[f"config.{name}"] for name in ("attention", "eos_token", "betas")]
    assert kept == ["sdpa", "</s>", "(0.9, 0.95)"]


@pytest.mark.parametrize("kind", ["capture", "monitor"])
def test_an_unmasked_run_agrees_with_a_masked_one(new, old, kind):
    for sides in ((new, old), (old, new)):
        result = result_of("compare", *(side / kind for side in sides))
        assert result["verdict"] in ("identical", "noise")
        assert not [one for one in result["settings"] if one["name"].startswith(("config", "opt"))]


def test_a_difference_at_the_end_of_a_long_text_shows(new, tmp_path):
    other = record(tmp_path, "Or not.")
    ours, theirs = (set(trace_of(side / "capture").slots.value) for side in (new, other))
    assert [text.partition(",")[0] for text in theirs - ours] == ["<text: 259 characters"]


def test_what_an_earlier_release_stored_is_masked_as_it_is_served(own_server, tmp_path):
    data, answers = thaw("0001", tmp_path)
    with closing(sqlite3.connect(data / "probeboard.db")) as database, database:
        database.execute("""UPDATE runs SET environment = '{"config.hub_token": "canary"}'""")
        for id, text in database.execute("SELECT id, result FROM analyses").fetchall():
            result = json.loads(text)
            setting = {"name": "config.password", "target": "canary", "golden": None}
            result["settings"] = [{**setting, "moves_numerics": False}]
            for source in filter(None, (suspect["source"] for suspect in result["suspects"])):
                source["code"] = 'f(token="canary")'
            database.execute(
                "UPDATE analyses SET result = ? WHERE id = ?", (json.dumps(result), id)
            )
    http = own_server(data).http
    served = "".join(http.get(path).text for path in answers)
    assert "canary" not in served
    assert all(part in served for part in ("config.hub_token", "config.password", "f(token="))


def test_a_reason_that_the_first_release_stored_is_masked(own_server, tmp_path):
    data, _ = thaw("0001", tmp_path)
    quoted = {"name": "question", "target": "Is canary1 ill?", "golden": "Is canary2 ill?"}
    text = "argument {name} is {target} in the target and {golden} in the golden run".format(
        **quoted
    )
    with closing(sqlite3.connect(data / "probeboard.db")) as database, database:
        result = json.loads(database.execute("SELECT result FROM analyses").fetchone()[0])
        result["suspects"][0] |= {
            "reason": f"{text}; {text}",
            "reason_code": "argument_changed",
            "reason_parameters": quoted,
            "details": [{"code": "given_otherwise", "parameters": quoted, "text": text}],
        }
        database.execute("UPDATE analyses SET result = ? WHERE id = 1", (json.dumps(result),))
    http = own_server(data).http
    for path in (
        "analyses",
        "comparisons/1",
        "comparisons/1?language=zh",
        "comparisons/1/report.html",
    ):
        served = http.get(f"/api/v1/{path}").text
        assert ("canary" in served, "text: 15 characters" in served) == (False, True)


def exported(server, folder, copy):
    server.client.export_run(server.client.upload(folder), copy.with_suffix(".tar"))
    shutil.unpack_archive(copy.with_suffix(".tar"), copy)
    return copy


@pytest.mark.parametrize("kind", ["capture", "monitor", "checks", "msprobe", "cut off"])
def test_an_export_is_masked_and_reads_as_its_run_does(server, new, old, tmp_path, kind):
    folder = old / kind
    if kind in ("msprobe", "cut off"):
        folder = write_msprobe_dumps(tmp_path) / "target"
    if kind == "cut off":
        record = folder / "step0/rank0/dump.json"
        record.write_text(record.read_text().removesuffix("}}") + ', "Next": {"token": "canary')
    copy = exported(server, folder, tmp_path / "copy")
    assert "canary" in written(folder)
    assert "canary" not in written(copy)
    assert shown(copy) == shown(folder)
    others = {"capture": new / kind, "monitor": new / kind, "checks": folder}
    theirs = others.get(kind, tmp_path / "golden")
    before, after = (result_of("compare", ours, theirs) for ours in (folder, copy))
    assert {**after, "warnings": 0, "coded_warnings": 0} == {
        **before,
        "warnings": 0,
        "coded_warnings": 0,
    }


def test_an_export_leaves_a_masked_runs_files_as_they_are(server, new, tmp_path):
    copy = exported(server, new / "capture", tmp_path / "copy")
    names = [file.relative_to(copy) for file in copy.rglob("*.*")]
    assert filecmp.cmpfiles(copy, new / "capture", names, shallow=False) == (names, [], [])
    assert Path("step0/rank0/calls.probe") in names


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("dump.pkl", '["Torch_ask_0_forward_stack_info", [["a.py", 3, "f", "f(token=\'{}\')"]]]\n'),
        ("ms_output_trace_code_graph_0.ir", "  # In file a.py:3/  f(token='{}')/\n"),
        ("dump_error_info.log", "Traceback:\n    set_password('{0}')\n401 for token={0}\n"),
        ("accuracy_checking_result_1.csv", 'API name,Message\r\nask,"no, token={}"\r\n'),
    ],
)
def test_msprobes_other_files_lose_only_their_credentials(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.format("canary").encode())
    assert write_masked_copy(tmp_path / name, copy := io.BytesIO())
    assert copy.getvalue().decode() == text.format(MASKED)


def write_msprobe_dumps(tmp_path):
    for side, prompt in (("target", "Is canary1 ill?"), ("golden", "Is canary2 ill?")):
        strings = map(dumps.number, (prompt, "mean"))
        inputs, token = [dumps.tensor([1, 2]), *strings], dumps.number("canary3")
        cache = {"what did canary4 say today": dumps.number(1)}
        call = dumps.call(inputs, dumps.tensor([1, ord(side[0])]), token=token, cache=cache)
        dumps.write_dump(tmp_path / side, {"Torch.ask.0.forward": call})
        frame = 'File train.py, line 3, in main, \n ask(x, token="canary3")'
        stack = json.dumps({"Torch.ask.0.forward": [frame]})
        (tmp_path / side / "step0" / "rank0" / "stack.json").write_text(stack)
    return tmp_path


def test_msprobes_dumps_are_masked_in_every_report(tmp_path):
    write_msprobe_dumps(tmp_path)
    table = tmp_path / "rows.csv"
    outcome = run("compare", tmp_path / "target", tmp_path / "golden", "--json", "--csv", table)
    assert outcome.exit_code == 1
    assert "canary" not in outcome.output + table.read_text()
    assert 'token=\\"<masked>\\"' in outcome.output
    assert "mean" in table.read_text()


@pytest.mark.parametrize(
    "text",
    [
        *("mean", "flash_attention_2", "cuda:0", "torch.bfloat16", "<|endoftext|>", "1e-05"),
        *("0.30000000000000004", "Qwen/Qwen2.5-0.5B-Instruct", "Qwen2VLForConditionalGeneration"),
        *("['q_proj', 'v_proj']", "[None, 1, None]", "tensor(0.0010)", "bhqd,bhkd->bhqk"),
        *("b h i d, b h j d -> b h i j", "... i, ... j -> ... i j", "b (h dim) -> b h dim"),
    ],
)
def test_an_option_stays(text):
    assert mask_value("0", text) == text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("0", "Hello there"), ("0", "请总结这份病历"), ("0", "me@example.com")),
        *(("prompt", "Hello"), ("prompts.1", "Hello"), ("0", "translate the cat -> chat")),
        *(("0", "9f86d081884c7d659a2feaa0c55ad015"), ("wandb_key", "local-12345-abcde")),
        ("0", "123e4567-e89b-12d3-a456-426614174000"),
        ("config.args", "Namespace(hub_token='hunter2')"),
        ("config.remotes", "[{'password': 'hunter2'}]"),
    ],
)
def test_text_leaves_its_length_and_a_digest(name, text):
    masked = mask_value(name, text)
    assert masked.startswith(f"<text: {len(text)} characters, ")
    assert masked != mask_value(name, text[:-1] + "?")


@pytest.mark.parametrize(
    "name",
    ["token", "self.apiKey", "HF_TOKEN", "config.secrets.wandb", "auth.1", "headers.X-Api-Key"],
)
def test_a_credential_is_known_by_its_name(name):
    assert mask_value(name, "hunter2") == MASKED


def test_a_key_of_the_config_may_be_text_too():
    masked = mask_environment({"config.Is canary ill today?": "yes", "config.git.pat": "canary"})
    assert "canary" not in str(masked)
    assert (mask_environment(masked), [*masked.values()]) == (masked, ["yes", MASKED])


@pytest.mark.parametrize(
    "name", ["pad_token", "forward_pass", "tokenizer", "token_type", "key", "author"]
)
def test_a_name_that_only_resembles_a_credentials_is_none(name):
    assert mask_value(name, "first") == "first"


@pytest.mark.parametrize(
    "line",
    [
        'load(name, token="{}", mode="mean")',
        'os.environ["HF_TOKEN"] = "{}"; f("mean")',
        "f({{'api_key': '{}', 'mode': 'mean'}})",
        'get(url, auth=("{0}", "{0}"), mode="mean")',
        'password: str = r"{}"',
        'set_password("{}")',
        'f(token="{}',
        "f(x)  # it's token={}",
    ],
)
def test_a_source_line_loses_only_its_credential(line):
    assert mask_source(line.format("hunter2")) == line.format(MASKED)


def test_a_credential_is_known_by_its_shape():
    assert mask_source(f'login("{HUB_TOKEN}")') == f'login("{MASKED}")'
    assert mask_message(f"401 for {HUB_TOKEN} at https://me:pw@hub/x") == (
        f"401 for {MASKED} at https://{MASKED}@hub/x"
    )


@given(st.lists(st.sampled_from([*"\"'\\#=:,([]) a1", "token", "prompt", HUB_TOKEN])).map("".join))
def test_masking_twice_changes_nothing(text):
    for name in ("0", "token", "prompt"):
        assert mask_value(name, mask_value(name, text)) == mask_value(name, text)
