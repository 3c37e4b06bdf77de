"""Our CSV holds msprobe 26.2's figures and Result on every row that both tools pair alike."""

import csv
import math

import pytest

from tests.support.cli import run

CASES = [
    ("pt26-stats-mix", "target/step0", "golden/step0", "step0"),
    ("pt26-stats-mix", "target/step1", "golden/step1", "step1"),
    ("pt26-tensor-mix", "target", "golden", "step0"),
    ("pt26-md5", "target", "golden", "step0"),
    ("pt26-l0", "target", "golden", "step0"),
    ("pt26-l1", "target", "golden", "step0"),
    ("pt26-debug", "target/step0", "golden/step0", "step0"),
    ("pt26-recompute", "target", "golden", "step0"),
    ("pt26-recompute", "target-nonreentrant", "golden", "step0-nonreentrant"),
    ("pt26-megatron", "target", "golden", "step0"),
    ("pt26-fp16-overflow", "target", "golden", "step0"),
    ("pt26-dist-nan", "target/step1", "golden/step1", "step1"),
    ("pt26-dist-diff", "target/step1", "golden/step1", "step1"),
    ("pt26-values", "target", "golden", "step0"),
    ("pt26-values", "target-tensor", "golden-tensor", "step0-tensor"),
    ("pt8-stats", "target/step0", "golden/step0", "step0-by-26.2"),
    ("pt8-stats", "golden/step0", "golden-26.2/step0", "step0-across-versions"),
    ("pt8-tensor", "target", "golden", "step0-by-26.2"),
    ("pt1-stats", "target/step0", "golden/step0", "step0-by-26.2"),
    ("pt1-tensor", "target", "golden", "step0-by-26.2"),
    ("ms26-stats", "target", "golden", "step0"),
    ("ms26-tensor", "target", "golden", "step0"),
]
MISPAIRED_BY_MSPROBE = {"pt26-l1": 60}  # every `__mul__` after the extra one
FIGURES = [
    *("Max diff", "Min diff", "Mean diff", "L2norm diff"),
    *("MaxRelativeErr", "MinRelativeErr", "MeanRelativeErr", "NormRelativeErr"),
    *("Cosine", "EucDist", "MaxAbsErr", "One Thousandth Err Ratio", "Five Thousandths Err Ratio"),
    *(f"{side} {name}" for side in ("NPU", "Bench") for name in ("max", "min", "mean", "l2norm")),
]
TEXTS = ["Result", "NPU MD5", "BENCH MD5"]


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def figure(cell):
    try:
        return float(cell.strip().rstrip("%"))
    except ValueError:
        return None


def disagreements(ours, theirs):
    for heading in FIGURES:
        expected = figure(theirs.get(heading, ""))
        if expected is None or not math.isfinite(expected):
            continue
        # msprobe computes tensor metrics in float32.
        if figure(ours[heading]) != pytest.approx(expected, rel=1e-5, abs=2e-6):
            yield ours["NPU Name"], heading, ours[heading], theirs[heading]
    for heading in TEXTS:
        if heading in theirs and ours[heading] != theirs[heading]:
            yield ours["NPU Name"], heading, ours[heading], theirs[heading]


@pytest.mark.parametrize(("case", "target", "golden", "expected"), CASES)
def test_figures_and_result(corpus, tmp_path, case, target, golden, expected):
    folder = corpus(case)
    run("compare", folder / target, folder / golden, "--csv", tmp_path / "ours.csv")
    ours = {
        (row["Rank"], row["NPU Name"], row["Bench Name"]): row
        for row in read_rows(tmp_path / "ours.csv")
    }
    theirs = {
        (path.name.partition("_rank")[2][:1] or "0", row["NPU Name"], row["Bench Name"]): row
        for path in (folder / "expected" / expected).glob("*.csv")
        for row in read_rows(path)
        if row["Bench Name"] != "N/A"
    }
    alike = [key for key in theirs if key in ours]
    assert len(theirs) - len(alike) == MISPAIRED_BY_MSPROBE.get(case, 0)
    faults = [fault for key in alike for fault in disagreements(ours[key], theirs[key])]
    assert not faults
