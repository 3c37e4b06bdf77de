"""The Python API, held to the command line."""

import gc
import os
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest

import probeboard
from probeboard.analysis.measure import measures
from probeboard.jobs import local
from probeboard.library import report
from probeboard.testing import assert_agree
from tests.support.cli import error_of, result_of, run
from tests.support.dumps import call, tensor, write_dump


def sides(case):
    return case / "target", case / "golden"


@pytest.mark.parametrize(
    ("function", "command", "case", "runs"),
    [
        ("compare", "compare", "ms26-tensor", 2),
        ("compare", "compare", "pt8-grad-probe", 2),
        ("find_overflow", "overflow", "pt26-dist-nan", 1),
        ("check_ranks", "ranks", "pt26-dist-diff", 1),
        ("check_health", "health", "pt26-monitor", 1),
    ],
)
def test_a_function_answers_as_its_command(corpus, function, command, case, runs):
    paths = sides(corpus(case))[:runs]
    result, printed = getattr(probeboard, function)(*map(str, paths)), run(command, *paths)
    assert result.to_dict() == result_of(command, *paths)
    assert f"{result}\n" == printed.stdout
    assert bool(result) == result.passed == (printed.exit_code == 0)
    assert f">{result.verdict}<" in result._repr_html_()
    assert len(result.to_dataframe()) >= len(result.suspects)
    assert pickle.loads(pickle.dumps(result)).to_dataframe().equals(result.to_dataframe())


def test_the_data_frame_has_the_csvs_rows_after_the_dumps_are_gone(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_ROWS_IN_MEMORY", 1000)
    case = shutil.copytree(corpus("pt26-dist-diff"), tmp_path / "case")
    result = probeboard.compare(*sides(case), csv=tmp_path / "rows.csv")
    shutil.rmtree(case)
    frame, written = result.to_dataframe(), pd.read_csv(tmp_path / "rows.csv")
    assert list(frame.columns) == list(written.columns)
    for heading in ("Step", "Rank", "Status"):
        assert frame[heading].tolist() == written[heading].tolist()
    np.testing.assert_allclose(frame["Error"], written["Error"])


def test_two_tensor_files_have_elements(tmp_path):
    for name, values in (("a", [1.0, 2.0]), ("b", [1.0, 2.5])):
        np.save(tmp_path / f"{name}.npy", values)
    paths = tmp_path / "a.npy", tmp_path / "b.npy"
    assert probeboard.compare(*paths, atol=0.1).elements.misses == 1
    assert probeboard.compare(*paths, atol=1).passed


def test_the_callers_process_is_left_alone(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_PARALLEL_FROM_BYTES", 0)
    monkeypatch.setattr(measures, "FUSED_FROM_ELEMENTS", 0)
    monkeypatch.setattr("threading.active_count", lambda: 1)
    monkeypatch.setattr("multiprocessing.get_context", pytest.fail)
    for module, name in ((os, "fork"), (gc, "disable"), (gc, "freeze"), (gc, "set_threshold")):
        monkeypatch.setattr(module, name, lambda *_, name=name: pytest.fail(name))
    for case in ("ms26-tensor", "pt26-dist-diff"):
        assert probeboard.compare(*sides(corpus(case)), csv=tmp_path / "rows.csv").suspects
    assert probeboard.find_overflow(corpus("pt26-dist-nan") / "target").suspects


def test_names_stay_text_in_a_notebook(tmp_path):
    for side, value in (("target", 1), ("golden", 2)):
        write_dump(tmp_path / side, {"<script>.0.forward": call([tensor([1])], tensor([value]))})
    page = probeboard.compare(*sides(tmp_path))._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_assert_agree_fails_with_the_verdict_and_on_missing_evidence(corpus):
    target, golden = sides(corpus("ms26-stats"))
    assert assert_agree(golden, golden).verdict == "identical"
    with pytest.raises(AssertionError) as failure:
        assert_agree(target, golden)
    assert f"{failure.value}\n" == run("compare", target, golden).stdout
    structure = corpus("pt26-structure") / "golden"
    with pytest.raises(AssertionError, match="inconclusive"):
        assert_agree(structure, structure)


def test_bad_input_is_named(corpus, tmp_path):
    with pytest.raises(probeboard.InputError, match="absent: there is no such file"):
        probeboard.find_overflow(tmp_path / "absent")
    with pytest.raises(probeboard.InputError, match="it is not a monitored run"):
        probeboard.check_health(corpus("pt26-l0") / "target")
    monitored = corpus("pt26-monitor") / "target"
    with pytest.raises(probeboard.InputError, match="is a monitored run, and"):
        probeboard.compare(*sides(corpus("pt26-l0")), baseline=monitored)


@pytest.mark.parametrize(
    ("steps", "ranks", "compared"),
    [
        (1, [0, 3], {(1, 0), (1, 3)}),
        ("0-1", " 2 ", {(0, 2), (1, 2)}),
        (range(1), np.arange(1, 3), {(0, 1), (0, 2)}),
    ],
)
def test_only_the_chosen_steps_and_ranks_are_compared(corpus, steps, ranks, compared):
    result = probeboard.compare(*sides(corpus("pt26-dist-diff")), steps=steps, ranks=ranks)
    rows = result.to_dataframe()
    assert set(zip(rows["Step"], rows["Rank"], strict=True)) == compared


def test_narrowing_excuses_only_what_was_left_out(tmp_path):
    records = {"Tensor.add.0.forward": call([tensor([1])], tensor([2]))}
    for side, steps in (("target", [0]), ("golden", [0, 10, 20])):
        for step in steps:
            write_dump(tmp_path / side, records, step)
    verdicts = [
        result_of("compare", *sides(tmp_path), "--steps", steps)["verdict"]
        for steps in ("0", "10", "0-20")
    ]
    assert verdicts == ["identical", "inconclusive", "inconclusive"]


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--steps", "0,7", "neither run has step 7"),
        ("--ranks", "0-4", "neither run has rank 4"),
        *(("--steps", text, "give numbers") for text in ("", "1-0", "-1", "a", "1,,2")),
    ],
)
def test_a_wrong_step_or_rank_is_a_usage_error(corpus, flag, value, cause):
    assert f"{flag}: {cause}" in error_of("compare", *sides(corpus("pt26-dist-diff")), flag, value)
