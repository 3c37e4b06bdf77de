"""MindSpore's kernel dumps: the corpus's, and forms of them that only Ascend writes."""

import re
import shutil

import pytest

from probeboard.readers import find_dump
from probeboard.readers.graph.ascend import CONVERTER_VARIABLE
from probeboard.readers.graph.scopes import flatten, parse_scope
from probeboard.trace import Phase
from tests.support.cli import error_of, result_of
from tests.support.dumps import only
from tests.support.traces import slot_names, trace_of

STEP = "rank_0/Net/0/0"
BINARY = "MatMul.Default_fc-Dense_MatMul-op0.7.2.1798173445099179"
# Stands in for the vendor's tool: it takes the same arguments and names its output the same way.
CONVERTER = """
import pathlib, sys, numpy
_, command, d, source, out, destination = sys.argv
assert (command, d, out) == ("convert", "-d", "-out")
for file in pathlib.Path(source).glob("MatMul.*"):
    numpy.save(f"{destination}/{file.name}.output.0.npy", numpy.fromfile(file, "f4"))
"""


@pytest.fixture
def target(corpus, tmp_path):
    return shutil.copytree(corpus("ms26-graph") / "target", tmp_path / "target")


@pytest.fixture
def table(corpus, tmp_path):
    shutil.copytree(corpus("synthetic") / "statistic-target", tmp_path / "table")
    return only(tmp_path, "statistic.csv")


def assert_names_the_weight(result):
    first = result["suspects"][0]
    assert (first["call"], first["module"], first["kind"]) == (
        "Parameter.2_weight",
        "2",
        "parameter",
    )


@pytest.mark.parametrize(
    ("case", "target", "golden"),
    [("ms26-graph", "target", "golden"), ("synthetic", "statistic-target", "statistic-golden")],
)
def test_the_corpus_from_the_command_line_and_after_upload(corpus, server, case, target, golden):
    sides = [corpus(case) / target, corpus(case) / golden]
    assert_names_the_weight(result_of("compare", *sides))
    assert_names_the_weight(server.client.compare(*map(server.client.upload, sides))["result"])
    assert result_of("overflow", sides[0])["verdict"] == "clean"


def test_statistics_against_the_tensors_that_they_were_taken_from(corpus, table):
    assert result_of("compare", table, corpus("ms26-graph") / "target")["verdict"] == "noise"


def test_kernels_lie_in_their_cells_and_know_their_source(target):
    trace = trace_of(target)
    kernel = trace.calls.name.index("MatMul.Default_2-Dense_MatMul-op0")
    assert [trace.calls.name[call] for call in trace.calls.ancestors(kernel)] == [
        "Cell.2.Dense.forward.0"
    ]
    assert trace.stack_of(kernel)[0].code == "x = self.matmul(x, self.weight)"


def test_a_step_folder_alone_with_the_older_file_names(corpus, target, tmp_path):
    alone = shutil.move(target / STEP, tmp_path / "step_0")
    for file in list(alone.iterdir()):
        file.rename(file.with_name(re.sub(r"\.\w+\.npy", ".npy", file.name)))
    assert_names_the_weight(result_of("compare", alone, corpus("ms26-graph") / "golden"))


def test_names_that_were_too_long(target):
    expected = slot_names(trace_of(target))
    files = dict(enumerate(sorted((target / STEP).glob("MatMul*"))))
    for number, file in files.items():
        file.rename(file.with_name(f"{number}.npy"))
    trace = trace_of(target)
    assert not trace.complete
    assert "mapping.csv" in trace.warnings[0]
    lines = [f"{number}.npy,{file.name}\n" for number, file in files.items()]
    (target / STEP / "mapping.csv").write_text("".join(lines))
    assert slot_names(trace_of(target)) == expected


@pytest.mark.parametrize("lost", ["graphs", "execution_order"])
def test_either_order_wins_over_times(target, lost):
    shutil.rmtree(target / "rank_0" / lost)
    expected = trace_of(target).calls.name
    for file in list((target / STEP).glob("Tanh*.179817344514*")):
        file.rename(file.with_name(file.name.replace(".179817344514", ".179817344508")))
    assert trace_of(target).calls.name == expected


def test_steps_and_ranks_in_both_layouts(target, tmp_path):
    shutil.copytree(target / STEP, target / "rank_0/Net/0/12")
    shutil.copytree(target / STEP, target / "rank_3/20260101120000/step_4")
    assert [(one.step, one.rank) for one in find_dump(target).snapshots] == [
        (0, 0),
        (4, 3),
        (12, 0),
    ]
    shutil.copytree(target, tmp_path / "other")
    assert "2 dumps" in error_of("overflow", tmp_path)


def test_numbers_in_the_path_above_are_not_steps(table, tmp_path):
    alone = tmp_path / "runs" / "17" / "received"
    alone.mkdir(parents=True)
    shutil.copy(table, alone)
    assert trace_of(alone).step == 0


def test_two_kernel_files_compare_as_tensors(target):
    files = [
        min((target / STEP).glob(name)) for name in ("ReLU*output*", "MatMul*2-Dense*input.0*")
    ]
    assert result_of("compare", *files)["verdict"] == "identical"


def test_an_exception_dump_proves_nothing_by_silence(corpus):
    result = result_of("overflow", corpus("ms26-graph") / "exception")
    assert result["verdict"] == "inconclusive"
    assert "exception dump" in result["warnings"][0]


def test_the_other_writers_table(tmp_path):
    (tmp_path / "statistic.csv").write_text(
        "Op Type,Op Name,Task ID,Stream ID,Timestamp,Input/Output,Index,Data Size,Data Type,Format,"
        "Shape,Max Value,Min Value,Avg Value,Nan Count,Positive Inf Count\n"
        "Exp,Default/act-Exp/Exp-op1,3,0,10,Input,0,48,DT_FLOAT16,ND,4x6,90,-1,2,0,0\n"
        "Exp,Default/act-Exp/Exp-op1,3,0,11,Output,0,48,DT_FLOAT16,ND,4x6,7.5,0.3,null,0,1\n"
    )
    trace = trace_of(tmp_path)
    assert (trace.slots.dtype[0], trace.slots.shape[0]) == ("float16", (4, 6))
    suspect = result_of("overflow", tmp_path)["suspects"][0]
    assert (suspect["module"], suspect["call"]) == ("act", "Exp.Default_act-Exp_Exp-op1")


def test_a_table_that_went_through_a_german_spreadsheet(corpus, table):
    text = re.sub(r',(?![^"(]*\)")', ";", table.read_text()).replace('"', "").replace(".", ",")
    text = re.sub(r"\((\d+)\)", r"-\1", re.sub(r"1798\d{12}", "1,79817E+15", text))
    table.write_text(f"Statistik;;\n\n{text.replace('Op Type', 'OP TYPE')}", "utf-8-sig")
    result = result_of("compare", table, corpus("synthetic") / "statistic-target")
    assert (result["verdict"], result["counts"]["matched"]) == ("identical", 42)


@pytest.mark.parametrize(
    ("name", "phase", "module"),
    [
        ("Default/network-WithLossCell/_backbone-Net/fc_1-Dense/MatMul-op0", "FORWARD", "fc_1"),
        ("Default/_loss_fn-MSELoss/Sub-op0", "FORWARD", "_loss_fn"),
        ("Default/Add-op3", "FORWARD", ""),
        ("Gradients/Default/a-CellList/0-Block/Grad_MatMul/MatMul-op1", "BACKWARD", "a.0"),
        ("Default/optimizer-Adam/Adam-op2", "OPTIMIZER", "optimizer"),
    ],
)
def test_scopes_with_slashes_and_without(name, phase, module):
    for scope in (parse_scope(name), parse_scope(flatten(name))):
        assert (scope.phase, scope.module) == (Phase[phase], module)


@pytest.fixture
def binaries(tmp_path, monkeypatch):
    monkeypatch.delenv(CONVERTER_VARIABLE, raising=False)
    folder = tmp_path / "dump/rank_1/20260101120000/1/kernel_graph_0/1/5"
    folder.mkdir(parents=True)
    (folder / BINARY).write_bytes(bytes(16))
    return folder


def test_ascend_binaries_say_what_to_run(binaries, tmp_path):
    message = error_of("overflow", tmp_path / "dump")
    assert f"msaccucmp.py convert -d {binaries} -out {binaries}/converted" in message


def test_ascend_binaries_are_converted_once(binaries, tmp_path, monkeypatch):
    converter = tmp_path / "msaccucmp.py"
    monkeypatch.setenv(CONVERTER_VARIABLE, str(converter))
    converter.write_text("raise SystemExit('no licence')")
    assert "did not convert it (no licence)" in error_of("overflow", tmp_path / "dump")
    converter.write_text(CONVERTER)
    trace = trace_of(tmp_path / "dump")
    assert (trace.step, trace.rank, trace.calls.module) == (5, 1, ["fc", "fc"])
    converter.unlink()
    assert slot_names(trace_of(tmp_path / "dump")) == slot_names(trace)
