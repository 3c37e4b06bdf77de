"""Scripts written for msprobe, with only their import changed."""

import json
import sys
from types import SimpleNamespace

import pytest
import torch

from probeboard.collector import OptionError
from probeboard.compat.pytorch import PrecisionDebugger, module_dump, module_dump_end, seed_all
from probeboard.readers import find_dump
from probeboard.trace import MAX, CallKind, Phase, Role
from tests.support.captures import Block, Net, calls_with, slot_named, trace_of
from tests.support.cli import result_of


@pytest.fixture(autouse=True)
def fresh_debugger(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    yield
    if getattr(PrecisionDebugger._instance, "_task", None):
        PrecisionDebugger._instance._close()
    PrecisionDebugger._instance = None


def configured(folder, **config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"dump_path": str(folder / "dump"), **config}))
    return str(folder / "config.json")


def script(folder, count=1, **config):
    seed_all()
    model, path = Net(), configured(folder, **config)
    for _ in range(count):
        debugger = PrecisionDebugger(path)
        debugger.start(model)
        loss = model(torch.ones(2, 8)).sum()
        debugger.stop()
        debugger.start()
        loss = model(torch.ones(2, 8)).sum()
        loss.backward()
        debugger.stop()
        debugger.step()
    return folder / "dump"


def test_steps_levels_and_checksums(tmp_path):
    options = {"scope": [], "list": [], "data_mode": ["all"], "summary_mode": "md5"}
    dump = script(tmp_path / "a", 4, level="L0", step=[0, "2-3"], rank=[], statistics=options)
    assert [snapshot.step for snapshot in find_dump(dump).snapshots] == [0, 2, 3]
    trace = trace_of(dump)
    assert trace.complete
    assert CallKind.OPERATOR not in trace.calls.kind
    assert {"Module.Net.forward.0", "Module.Net.forward.1"} <= calls_with(trace, "checksum")
    same = script(tmp_path / "b", 4, level="L0", step=[0, "2-3"])
    assert result_of("compare", dump, same)["verdict"] == "identical"


def test_the_tensor_task_with_msprobes_own_names(tmp_path):
    options = {"list": ["Tensor.__mul__.2"], "data_mode": ["backward", "output"]}
    trace = trace_of(script(tmp_path, task="tensor", tensor=options))
    assert calls_with(trace, "location") == {"Tensor.mul.2.backward"}
    assert set(trace.slots.role) == {Role.OUTPUT}


def test_the_debug_level_needs_no_start(tmp_path):
    PrecisionDebugger(dump_path=str(tmp_path), level="debug").set_init_step(5)
    x = torch.ones(2, requires_grad=True)
    PrecisionDebugger.save({"x": x}, "batch")
    (x * 3).sum().backward()
    PrecisionDebugger.step()
    trace = trace_of(tmp_path, step=5)
    assert trace.calls.name == ["batch.0.debug", "batch_grad.0.debug"]
    assert trace.slots.statistics[slot_named(trace, "batch_grad.0.debug.x"), MAX] == 3


def test_token_range_rank_id_custom_functions_and_module_dump(tmp_path):
    model, extra, library = Block(), Block(), SimpleNamespace(twice=lambda x: x * 2)
    original = library.twice
    debugger = PrecisionDebugger(dump_path=str(tmp_path), level="mix")
    debugger.register_custom_api(library, "twice", "Mine")
    debugger.start(model, token_range=[1, 2], rank_id=3)
    module_dump(extra, "extra")
    for _ in range(4):
        library.twice(extra(model(torch.ones(8))))
    module_dump_end()
    debugger.stop()
    debugger.restore_custom_api(library, "twice")
    assert library.twice is original
    names = trace_of(tmp_path, rank=3).calls.name
    for stem in (
        "Module.Block.forward.{}",
        "Module.extra.up.Linear.forward.{}",
        "Mine.twice.{}.forward",
    ):
        assert [n for n in range(4) if stem.format(n) in names] == [1, 2]


def test_dump_enable_is_read_while_running(tmp_path):
    debugger = PrecisionDebugger(configured(tmp_path, dump_enable=False))
    for enabled in (False, True, False):
        configured(tmp_path, dump_enable=enabled)
        debugger.start()
        torch.ones(1)
        debugger.stop()
        debugger.step()
    assert [snapshot.step for snapshot in find_dump(tmp_path / "dump").snapshots] == [1]


def test_a_data_loader_can_mark_the_steps(tmp_path):
    PrecisionDebugger(configured(tmp_path, enable_dataloader=True))
    for batch in torch.utils.data.DataLoader(torch.arange(3.0)):
        batch.exp()
    last = trace_of(tmp_path / "dump", step=2)
    assert last.calls.name == ["Tensor.exp.0.forward"]
    assert last.slots.statistics[0, MAX] == 2


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"levle": "L0"}, "levle is not a key here. The keys are: task, dump_path, level"),
        ({"level": "L3"}, "level is 'L3'. It takes 'L0', 'L1', 'L2', 'mix', 'debug'"),
        ({"task": "stats"}, "task is 'stats'. It takes 'statistics', 'tensor'"),
        ({"step": 3}, "step is 3. It takes a list"),
        ({"rank": ["2-"]}, "rank holds '2-'"),
        ({"statistics": {"data_mode": ["both"]}}, "statistics.data_mode is 'both'"),
        ({"statistics": {"scope": ["a", "b", "c"]}}, "scope takes two names"),
        ({"task": "tensor", "tensor": {"file_format": "bin"}}, "file_format.*CANN toolkit"),
        ({"task": "exception_dump"}, "exception_dump needs Ascend's CANN toolkit"),
        ({"level": "L2"}, "L2 needs an NPU"),
    ],
)
def test_a_wrong_config_is_refused_with_its_name(config, message, tmp_path):
    with pytest.raises(OptionError, match=f"config.json: .*{message}"):
        PrecisionDebugger(configured(tmp_path, **config))


@pytest.mark.parametrize("phase", [Phase.FORWARD, Phase.BACKWARD])
def test_level_l2_switches_the_vendors_dump_on_around_one_call(phase, tmp_path, monkeypatch):
    asked = []

    class Npu:
        def __getattr__(self, name):
            return lambda *args: asked.append((name, *args))

    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(npu=Npu()))
    call = f"Functional.linear.7.{phase.name.lower()}"
    dump = script(tmp_path, task="tensor", level="L2", tensor={"list": [call]})
    (settings,) = dump.glob("step0/rank0/kernel_config_*.json")
    assert json.loads(settings.read_text())["dump"]["dump_path"] == str(settings.parent)
    assert [command for command in asked if command != ("synchronize",)] == [
        ("init_dump",),
        ("set_dump", str(settings)),
        ("finalize_dump",),
    ]
