"""A warning keeps its code from where it is made to the page that translates it."""

import json
import pickle
import re
import shutil
from dataclasses import asdict

import pytest
import torch
from pydantic import TypeAdapter

import probeboard
from probeboard.analysis.results import Result
from probeboard.analysis.views.languages import translated
from probeboard.collector import Probe
from probeboard.core.messages import to_json
from probeboard.core.warnings import Clause, Notice, Warn
from probeboard.readers.coverage import notices
from tests.support.corpus import ROOT
from tests.support.dumps import only

NESTED = Warn.CUT_CALLS.about("a: b/calls.probe", cause=Clause.IS_DAMAGED_AT(at=4096), count=1200)


def test_a_warning_keeps_its_file_its_figures_and_its_cause():
    english = "a: b/calls.probe: it is damaged at byte 4,096. Its 1,200 calls so far were used."
    chinese = "a: b/calls.probe：文件在第 4,096 字节处损坏。已使用此前的 1,200 次调用。"
    result = Result(verdict="clean", warnings=[pickle.loads(pickle.dumps(NESTED))])
    stored = TypeAdapter(Result).validate_json(json.dumps(asdict(result)))
    assert (stored.warnings, translated(stored, "zh").warnings) == ([english], [chinese])


@pytest.mark.parametrize(
    "coded",
    [
        {},
        {"coded_warnings": [{"text": "x.", "subject": None, "code": "gone", "parameters": {}}]},
        {"coded_warnings": [{"text": "x.", "subject": "", "code": "cut_calls", "parameters": {}}]},
    ],
    ids=["no codes", "an unknown code", "other parameters"],
)
def test_another_releases_warning_is_shown_as_it_was_stored(coded):
    stored = TypeAdapter(Result).validate_python({"verdict": "clean", "warnings": ["x."], **coded})
    assert translated(stored, "zh").warnings == ["x."]


def test_a_captures_code_cannot_carry_what_its_text_does_not():
    row = to_json(Notice.STEP_ENDED_EARLY(error="KeyError"))
    extra = {**row, "parameters": {"error": "KeyError", "token": "secret"}}
    other = {**row, "parameters": {"error": "secret"}}
    read = [to_json(text) for text, _ in notices([extra, other, {**row, "parameters": 1}])]
    assert read == [row, *[to_json(row["text"])] * 2]


def test_the_server_translates_what_the_collector_and_the_readers_said(server, corpus, tmp_path):
    with Probe(model := torch.nn.Linear(2, 2), tmp_path / "idle", steps=[5]) as probe, probe.step():
        model(torch.ones(2))
    idle = server.client.upload(tmp_path / "idle")
    said = server.client.get(f"/runs/{idle['id']}", language="zh")["warnings"]
    assert said[0].endswith("：没有记录任何内容：steps=[5] 不匹配已运行的任何 step（0 至 0）。")

    case = shutil.copytree(corpus("ms26-tensor"), tmp_path / "case")
    min(only(case / "target", "dump_tensor_data").iterdir()).unlink()
    runs = [server.client.upload(case / side) for side in ("target", "golden")]
    comparison = server.client.compare(*runs)
    result = server.client.get(f"/comparisons/{comparison['id']}", language="zh")["result"]
    assert [text.rpartition("：")[2] for text in result["warnings"]] == ["文件缺失。"]
    local = probeboard.compare(case / "target", case / "golden").to_dict()
    assert (
        comparison["result"]["coded_warnings"][0]["parameters"]
        == (local["coded_warnings"][0]["parameters"])
    )


def test_codes_are_unique_and_both_languages_have_the_same_fields():
    every = [*Warn, *Notice, *Clause]
    assert len({one.code for one in every}) == len(every)
    for one in every:
        english, chinese = (set(re.findall("{.*?}", one.template(to))) for to in ("en", "zh"))
        assert english == chinese, one


def test_no_warning_is_written_out_where_it_is_given():
    giving = re.compile(r"""(warnings|gaps|notices|coverage)\.(append|warn|add)\(\s*f?["']""")
    sources = [file for top in ("backend", "collector") for file in (ROOT / top).rglob("*.py")]
    assert [file.name for file in sources if giving.search(file.read_text("utf-8"))] == []
