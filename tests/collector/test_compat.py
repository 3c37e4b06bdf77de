"""Scripts written for msprobe, with only their import changed."""

import json
import os
import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from probeboard.collector import OptionError
from probeboard.compat.pytorch import PrecisionDebugger, module_dump, module_dump_end, seed_all
from probeboard.readers import find_dump
from probeboard.trace import MAX, CallKind, Phase, Role
from tests.support.captures import Block, Net, calls_with, slot_named, tensor_named, trace_of
from tests.support.cli import result_of, run


@pytest.fixture(autouse=True)
def fresh_debugger(monkeypatch):
    monkeypatch.setattr(os, "environ", {**os.environ})
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    yield
    torch.use_deterministic_algorithms(False)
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


def test_the_whole_config_is_read_again_and_no_step_is_lost(tmp_path, caplog):
    model, debugger = Block(), PrecisionDebugger(configured(tmp_path, dump_enable=True))
    elsewhere = str(tmp_path / "elsewhere")
    changes = [{}, {"task": "tensor", "level": "L0"}, {"level": "L9"}, {"dump_path": elsewhere}, {}]
    for change in changes:
        configured(tmp_path, **change)
        debugger.start(model)
        model(torch.ones(8))
        debugger.stop()
        debugger.step()
    debugger._close()
    dump = find_dump(tmp_path / "dump")
    assert (dump.complete, [one.step for one in dump.snapshots]) == (True, [0, 1, 4])
    traces = [one.read() for one in dump.snapshots]
    assert [CallKind.OPERATOR in trace.calls.kind for trace in traces] == [True, False, True]
    assert [bool(calls_with(trace, "location")) for trace in traces] == [False, True, False]
    assert [one.step for one in find_dump(tmp_path / "elsewhere").snapshots] == [3]
    assert "level is 'L9'" in caplog.text
    assert result_of("compare", tmp_path / "dump", tmp_path / "dump")["verdict"] == "identical"


def has_ended(folder):
    """As it would read if its process were killed now."""
    dump = find_dump(folder)
    return dump.complete and not dump.warnings


def test_verl_sends_each_stage_to_a_folder_of_its_own(tmp_path):
    model, debugger = Block(), PrecisionDebugger(configured(tmp_path, level="mix"))
    assert debugger.config.dump_path == str(tmp_path / "dump")
    for stage in ("log_prob", "update", "log_prob"):
        debugger.service.config.dump_path = str(tmp_path / stage)
        debugger.start(model)
        model(torch.ones(8))
        debugger.stop()
        debugger.service.reset_status()
    for stage, count in (("log_prob", 2), ("update", 1)):
        names = trace_of(tmp_path / stage).calls.name
        assert sum(name.startswith("Module.Block.forward") for name in names) == count
        assert has_ended(tmp_path / stage)
    debugger._close()
    assert not (tmp_path / "dump").exists()


def serve(folder, model, batches, **keys):
    """As vllm-ascend does, after a warm-up. Each batch maps requests to their tokens."""
    debugger = PrecisionDebugger(configured(folder, task="tensor", level="mix", tensor=keys))
    with torch.inference_mode():
        debugger.start(model)
        model(torch.zeros(3, 8))
        debugger.stop()
        debugger.step(dump=False)
        for batch in batches:
            debugger.start(model, scheduled_tokens={key: len(rows) for key, rows in batch.items()})
            model(torch.cat(list(batch.values())))
            debugger.stop()
            debugger.step()
    return folder / "dump"


def test_one_request_of_an_engines_batches_compares_with_it_alone(tmp_path):
    model, tokens = Block(), torch.randn(8, 8)
    mine = [tokens[:5], tokens[5:6]]
    batches = [{"other": tokens[5:], "mine": mine[0]}, {"mine": mine[1], "other": tokens[:2]}]
    target = serve(tmp_path / "a", model, [*batches, {"other": tokens}], request_id="mine")
    assert has_ended(target)
    assert [one.step for one in find_dump(target).snapshots] == [0, 1]
    trace = trace_of(target)
    assert np.array_equal(tensor_named(trace, "Module.Block.forward.0.input.0"), mine[0])
    weight = tensor_named(trace, "Module.down.Linear.forward.0.parameters.weight")
    assert weight.shape == (8, 16)  # as long as the batch, and still whole
    golden = serve(tmp_path / "b", model, [{"mine": rows} for rows in mine])
    assert result_of("compare", target, golden)["verdict"] in ("identical", "noise")


def test_a_slice_cuts_the_tensors_that_have_its_size(tmp_path):
    rows, cuts = torch.randn(3, 8), [{"dim": 1, "size": 8, "begin": 2, "end": -1}, {"dim": 2}]
    trace = trace_of(serve(tmp_path, Block(), [{"one": rows}], slice=cuts))
    assert np.array_equal(tensor_named(trace, "Module.Block.forward.0.input.0"), rows[:, 2:-1])
    assert tensor_named(trace, "Module.up.Linear.forward.0.output.0").shape == (3, 16)


def test_training_does_not_count_as_ended_before_its_last_chosen_step(tmp_path):
    assert not has_ended(script(tmp_path / "a", 1, step=["0-1"]))
    assert has_ended(script(tmp_path / "b", 2, step=["0-1"]))


def test_an_older_config_sets_its_seed(tmp_path):
    old = {"acl_config": "", "tensor": {"backward_input": [], "summary_mode": "statistics"}}
    PrecisionDebugger(configured(tmp_path, task="tensor", seed=7, is_deterministic=True, **old))
    assert (torch.initial_seed(), torch.are_deterministic_algorithms_enabled()) == (7, True)


def test_seed_all_sets_ascends_switches_and_can_pin_every_draw():
    def draws():
        return random.random(), np.random.rand(), torch.rand(1), torch.empty(1).normal_()

    seed_all(5, is_enhanced=True)
    pinned = draws(), draws()
    seed_all(5)
    assert pinned[0] == pinned[1]
    assert pinned[0][:3] == draws()[:3] != draws()[:3]
    assert (os.environ["HCCL_DETERMINISTIC"], os.environ["ATB_LLM_LCOC_ENABLE"]) == ("True", "0")


CALLER = """
import importlib.util, torch
assert importlib.util.find_spec("msprobe")
from msprobe.pytorch import AclGraphDumper, PrecisionDebugger
from msprobe.pytorch.common.utils import seed_all
model = [torch.nn.Linear(2, 2)]
for _ in range(2):
    debugger = PrecisionDebugger(dump_path="dump", level="mix", model=model)
    debugger.start(), model[0](torch.ones(2)), debugger.stop(), debugger.step()
try:
    AclGraphDumper("config.json")
except ValueError as error:
    print(error)
"""


def test_a_program_that_imports_msprobe_gets_the_drop_in(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "msprobe.py").write_text("raise SystemExit('the installed one')")
    assert run("run", "--as-msprobe", "--", sys.executable, "-c", CALLER).exit_code == 0
    assert capfd.readouterr().out.startswith("AclGraphDumper needs Ascend's CANN toolkit")
    assert [one.step for one in find_dump(tmp_path / "dump").snapshots] == [0, 1]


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
        ({"statistics": {"slice": [{"dim": -1}]}}, "statistics.slice.dim is -1"),
        ({"statistics": {"slice": [{"start": 1}]}}, "statistics.slice.start is not a key"),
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
