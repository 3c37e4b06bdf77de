"""A check's own files, and msprobe's, in and out."""

import csv
import shutil

import pytest
import torch

from probeboard.core import capture
from probeboard.core.opcheck.records import DETAILS_COLUMNS
from tests.support.cli import error_of, result_of, run
from tests.support.kernels import Broken, checked, named, scaled, training

PAIRS = {
    **dict.fromkeys(("equal", "within", "half"), "passed"),
    **dict.fromkeys(("off", "smallup", "smalldown", "nantarget", "int"), "failed"),
    "nangolden": "unchecked",
}


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    checked(folder, training(), Broken("aten.gelu", scaled(0.999)))
    return folder


def statuses(path):
    return {one["operator"]: one["status"] for one in result_of("ops", path)["operators"]}


def rows_of(path, **options):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, **options))


def test_the_dispatch_pairs_get_their_right_answers(corpus):
    assert statuses(corpus("synthetic") / "dispatch") == PAIRS


def test_the_figures_and_the_verdict_are_msprobes(corpus, tmp_path):
    run("ops", corpus("synthetic") / "dispatch", "--csv", tmp_path)
    ours = {row["Npu Name"]: row for row in rows_of(tmp_path / "accuracy_checking_details.csv")}
    theirs = corpus("synthetic") / "expected/single-benchmark/accuracy_checking_details.csv"
    for expected in rows_of(theirs, fieldnames=DETAILS_COLUMNS):
        row = ours.pop(expected["Npu Name"].replace("_output.", ".", 1))
        for heading in (*DETAILS_COLUMNS[1:4], "Status"):
            assert row[heading] == expected[heading]
        for heading in DETAILS_COLUMNS[4:11] if expected["eb_thd"] else ():
            figure = expected[heading] and pytest.approx(float(expected[heading]), abs=1e-7)
            assert (row[heading] and float(row[heading])) == figure, (row, heading)
    assert not ours


def test_msprobes_tables_are_read_and_its_negative_bias_is_mended(corpus):
    folder = corpus("synthetic") / "expected/single-benchmark"
    assert statuses(folder) == PAIRS
    verdicts_alone = {**PAIRS, "smalldown": "passed", "nangolden": "passed"}
    assert statuses(folder / "accuracy_checking_result.csv") == verdicts_alone


def test_free_benchmark_rows(tmp_path):
    file = tmp_path / "renamed.csv"
    file.write_text(
        "rank,pert_mode,stage,step,api_name,max_rel,dtype,shape,output_index\n"
        '1,add_noise,backward,3,Torch.matmul.0.forward,0.5,torch.float16,"torch.Size([2, 8])",\n'
        '1,change_value,forward,3,Torch.exp.0.forward,symbol_flipping,torch.float16,"torch.Size([])",\n'
    )
    assert statuses(file) == {"Torch.matmul": "failed", "Torch.exp": "unchecked"}
    suspect = result_of("ops", file)["suspects"][0]
    assert (suspect["step"], suspect["rank"], suspect["phase"]) == (3, 1, "backward")
    file.write_text(file.read_text().replace("\n1,", "\ninf,", 1))
    assert 'line 2: "inf" under rank is not a whole number' in error_of("ops", file)


def test_a_free_benchmark_of_swapped_values_proves_nothing(corpus):
    result = result_of("ops", corpus("pt8-free-benchmark") / "target")
    assert (result["verdict"], result["calls"]["unchecked"]) == ("inconclusive", 20)


@pytest.mark.parametrize("table", ["result", "details"])
def test_exported_tables_read_back(failing, tmp_path, table):
    run("ops", failing, "--csv", tmp_path)
    assert statuses(tmp_path / f"accuracy_checking_{table}.csv") == statuses(failing)


def test_the_terminal_names_the_operator_and_lists_the_rest(failing):
    text = run("ops", failing).stdout
    assert "on average it is -0.1% off in one direction" in text
    assert text.index("aten.gelu  ") < text.index("more operators pass")


def test_a_cut_off_check_is_inconclusive_and_an_archive_is_read(failing, tmp_path):
    assert named(result_of("ops", shutil.make_archive(tmp_path / "a", "zip", failing))) == [
        "aten.gelu"
    ]
    x = torch.ones(3)
    checked(tmp_path / "check", x.exp)
    file = tmp_path / "check/step0/rank0/checks.probe"
    whole = file.read_bytes()
    for length in (3, 40, len(whole) - 1):
        file.write_bytes(whole[:length])
        result = result_of("ops", tmp_path / "check")
        assert (result["verdict"], "cut off" in result["warnings"][0]) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        ({"checks_version": 2}, {}, "Upgrade Probeboard"),
        ({}, {"checks": [{"name": 1}]}, "its records make no sense"),
        ({}, {"stacks": [3]}, "its records make no sense"),
    ],
)
def test_a_bad_file_is_named(tmp_path, header, rows, cause):
    chunks = (capture.Chunk(capture.HEAD, header), capture.Chunk(capture.ROWS, rows))
    (tmp_path / "checks.probe").write_bytes(capture.MAGIC + b"".join(c.encode() for c in chunks))
    error = error_of("ops", tmp_path)
    assert "checks.probe" in error
    assert cause in error


def test_a_dump_is_no_check(corpus):
    assert "probeboard replay" in error_of("ops", corpus("pt26-l1") / "target")


def test_two_reports_compare(failing, tmp_path):
    checked(tmp_path / "sound", training())
    assert named(result_of("ops", failing, "--against", tmp_path / "sound")) == ["aten.gelu"]
    assert result_of("ops", failing, "--against", failing)["verdict"] == "clean"
    slight = checked(tmp_path / "slight", training(), Broken("aten.gelu", scaled(1.00002)))
    worse = result_of("ops", tmp_path / "slight", "--against", tmp_path / "sound")
    assert (slight["verdict"], worse["suspects"][0]["reason_code"]) == ("clean", "op_worse")
