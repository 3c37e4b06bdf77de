import csv
import io
import os
import subprocess
import sys

import numpy as np
import openpyxl
import pytest

from probeboard.analysis.registry import COMPARISON, Runs
from probeboard.jobs import local
from probeboard.readers import find_dump
from probeboard.reports import csv_file
from probeboard.reports.table import Numbers
from probeboard.reports.xlsx_file import XlsxWriter
from probeboard.trace.arrays import objects
from tests.support.cli import error_of, run
from tests.support.dumps import call, tensor, write_dump
from tests.support.programs import small_disk


def sheet_rows(path):
    return [list(sheet.iter_rows()) for sheet in openpyxl.load_workbook(path)]


def test_one_table_for_all_steps_and_ranks(corpus, tmp_path):
    case = corpus("pt26-dist-diff")
    run("compare", case / "target", case / "golden", "--csv", tmp_path / "all.csv")
    rows = list(csv.DictReader((tmp_path / "all.csv").read_text().splitlines(keepends=True)))
    assert {(row["Step"], row["Rank"]) for row in rows} == {(s, r) for s in "01" for r in "0123"}


def test_a_workbook_splits_and_highlights(corpus, tmp_path):
    dumps = [find_dump(corpus("ms26-stats") / side) for side in ("target", "golden")]
    with XlsxWriter(tmp_path / "split.xlsx", rows_per_sheet=41) as writer:
        result = local.run(COMPARISON, Runs(*dumps), [local.Tables.of_comparison(*dumps, [writer])])
    sheets = sheet_rows(tmp_path / "split.xlsx")
    assert [len(rows) - 1 for rows in sheets] == [40, 40, result.counts.matched - 80]
    status = [cell.value for cell in sheets[2][0]].index("Status")
    filled = {row[status].value: row[0].fill.patternType for rows in sheets for row in rows[1:]}
    assert (filled["born"], filled["equal"]) == ("solid", None)


def test_names_stay_text(tmp_path):
    setting = {"type": "ReduceOp", "value": '@A1,"x"'}  # a plain string would be masked
    dump = write_dump(tmp_path / "dump", {"=1+1": call([setting], tensor([1]))})
    run("compare", dump, dump, "--csv", tmp_path / "out.csv", "--xlsx", tmp_path / "out.xlsx")
    row = next(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (row["NPU Name"], row["NPU max"]) == ("'=1+1.input.0", '\'@A1,"x"')
    name = sheet_rows(tmp_path / "out.xlsx")[0][1][2]
    assert (name.value, name.data_type) == ("=1+1.input.0", "s")


@pytest.mark.parametrize("polars_from", [0, 100], ids=["polars", "csv"])
def test_small_and_large_tables_are_spelled_alike(monkeypatch, polars_from):
    monkeypatch.setattr(csv_file, "_POLARS_FROM_ROWS", polars_from)
    monkeypatch.setattr(csv_file, "_CHUNK_ROWS", 2)
    values, shown = np.array([-0.5, np.nan, -np.inf, np.inf, 0]), np.arange(5) < 4
    table = {
        "name": objects(["=a", 'b,"c"', "", "层\n2", "-d"]),
        "count": Numbers(np.arange(5), shown),
        "value": Numbers(values, shown, objects(["", "", "", "", "@x"])),
        "share": Numbers(values, shown, "", percent=True),
    }
    csv_file.CsvWriter(file := io.BytesIO()).write(table)
    assert file.getvalue().decode() == (
        "name,count,value,share\n"
        "'=a,0,-0.5,-50.0%\n"
        '"b,""c""",1,nan,nan\n'
        ",2, -inf, -inf\n"
        '"层\n2",3,inf,inf\n'
        "'-d,N/A,'@x,\n"
    )


def test_a_one_sided_value_is_never_a_pass(corpus, tmp_path):
    case = corpus("pt26-l1")
    run("compare", case / "target", case / "golden", "--csv", tmp_path / "out.csv")
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines(keepends=True))
    alone = {(row["Result"], row["Status"]) for row in rows if row["Bench Name"] == "N/A"}
    assert alone == {("unmatched", "target_only")}


def test_a_failed_comparison_keeps_the_old_report(tmp_path):
    (tmp_path / "dump.json").write_text("[]")
    (tmp_path / "out.csv").write_text("old")
    error_of("compare", tmp_path, tmp_path, "--csv", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("full", ["destination", "temporary folder"])
def test_a_workbook_on_a_full_disk_is_a_plain_error(corpus, tmp_path, full):
    case, disk = corpus("pt8-stats"), tmp_path / "disk"
    path = (disk if full == "destination" else tmp_path) / "rows.xlsx"
    command = [sys.executable, "-m", "probeboard.cli", "compare", case / "target", case / "golden"]
    done = subprocess.run(
        [*small_disk(disk, "16k"), *command, "--xlsx", path],
        env=os.environ | ({} if full == "destination" else {"TMPDIR": str(disk)}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    (message,) = done.stderr.splitlines()
    assert f"{path}: it cannot be written (No space left on device" in message
