"""msprobe's `load`, in the drop-in."""

import json

import pytest
import torch

from probeboard.collector import OptionError
from probeboard.compat.pytorch import PrecisionDebugger
from tests.experiments.test_other_frameworks import msprobe_dump
from tests.support.experiments import BATCH, add_noise, deep_net, record

CALL = "Module.blocks.1.Block.forward.0"


@pytest.fixture
def debugger(tmp_path):
    def make(**load):
        config = {"task": "statistics", "level": "L1", "dump_path": str(tmp_path / "dump")}
        config["load"] = {"path": str(tmp_path / "golden"), "modules": [CALL], **load}
        (tmp_path / "config.json").write_text(json.dumps(config))
        return PrecisionDebugger(tmp_path / "config.json")

    yield make
    if PrecisionDebugger._instance._arguments is not None:
        PrecisionDebugger._instance._close()
    PrecisionDebugger._instance = None


def step(debugger, model):
    debugger.start(model)
    output = model(BATCH)
    debugger.stop()
    debugger.step()
    return output


@pytest.mark.parametrize("dumps", [False, True])
def test_the_listed_calls_take_the_dumps_inputs(tmp_path, debugger, dumps):
    golden, target = deep_net(count=2), deep_net(count=2)
    if dumps:
        record(tmp_path / "golden", golden, lambda model: model(BATCH), tensors=True)
    else:
        msprobe_dump(tmp_path / "golden", deep_net(count=2))
    add_noise(target.blocks[0], 0.5)
    loading = debugger(step=[0], dump_after_load=dumps)
    assert torch.equal(step(loading, target), golden(BATCH))
    assert torch.equal(step(loading, target), target(BATCH))
    assert (tmp_path / "dump").exists() == dumps


def test_a_load_that_cannot_be_done_is_an_error(tmp_path, debugger):
    with pytest.raises(OptionError, match="no such folder"):
        debugger()
    msprobe_dump(tmp_path / "golden", deep_net(count=2))
    with pytest.raises(OptionError, match="needs path"):
        debugger(modules=[])
    loading = debugger(modules=["Module.blocks.1.Block.forward.7"])
    with pytest.raises(OptionError, match=r"No value.*forward\.7"):
        step(loading, deep_net(count=2))
