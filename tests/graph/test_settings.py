"""The settings that MindSpore's kernel dump is given."""

import json
import os
from pathlib import Path
from unittest import mock

import pytest

from probeboard.collector.graph import dump_graph, dump_graph_from_config
from probeboard.core.errors import ProbeboardError


@pytest.fixture(autouse=True)
def environment():
    with mock.patch.dict(os.environ):
        yield


def written():
    settings = json.loads(Path(os.environ["MINDSPORE_DUMP_CONFIG"]).read_text())
    return settings["common_dump_settings"] | settings["e2e_dump_settings"]


@pytest.mark.parametrize("name", ["target", "exception", "statistics-settings"])
def test_a_config_asks_for_what_msprobe_asks_for(corpus, tmp_path, name):
    case = corpus("ms26-graph")
    config = json.loads((case / f"{name}.config.json").read_text()) | {"dump_path": str(tmp_path)}
    (tmp_path / "config.json").write_text(json.dumps(config))
    dump_graph_from_config(tmp_path / "config.json", device="Ascend")
    (file,) = (case / name).glob("kernel_*.json")
    theirs = {"op_debug_mode": 0} | json.loads(file.read_text())["common_dump_settings"]
    for key in ("op_debug_mode", "dump_mode", "iteration", "saved_data", "input_output", "kernels"):
        assert written()[key] == theirs[key]


def test_a_configs_choices_are_passed_on(tmp_path):
    options = {"list": ["name-regex(MatMul.*)"], "data_mode": ["output"], "device": "device"}
    config = {"dump_path": tmp_path, "step": [0, "4-6"], "rank": ["1-2"], "task": "statistics"}
    dump_graph_from_config(
        {**config, "statistics": {**options, "summary_mode": ["mean", "max"]}}, device="Ascend"
    )
    expected = {
        "iteration": "0|4-6",
        "support_device": [1, 2],
        "dump_mode": 1,
        "kernels": ["name-regex(MatMul.*)"],
        "input_output": 2,
        "statistic_category": ["avg", "max"],
        "stat_calc_mode": "device",
    }
    assert {key: written()[key] for key in expected} == expected


def test_the_overflow_check(tmp_path):
    dump_graph(tmp_path, "overflow", overflow_limit=3, device="Ascend")
    assert (written()["op_debug_mode"], written()["overflow_number"]) == (3, 3)
    assert os.environ["MS_ASCEND_CHECK_OVERFLOW_MODE"] == "INFNAN_MODE"


def test_an_exception_dump_off_ascend_warns(tmp_path):
    with pytest.warns(UserWarning, match="not the kernel that failed"):
        dump_graph(tmp_path, "exception", device="CPU")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"task": "statistics"}, "cannot run the statistics dump on a CPU"),
        ({"task": "overflow_check"}, "cannot run the overflow dump on a CPU"),
        ({"task": "grad_probe"}, "and not grad_probe"),
        ({"level": "mix"}, "level L2"),
        ({"step": ["6-4"]}, "not '6-4'"),
        ({"tensor": {"file_format": "bin"}}, "file_format 'bin'"),
        ({"tensor": {"data_mode": ["backward"]}}, "data_mode"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, config, cause):
    with pytest.raises(ProbeboardError, match=cause):
        dump_graph_from_config({"task": "tensor", "dump_path": tmp_path, **config}, device="CPU")
    assert not list(tmp_path.iterdir())
