"""Steps and weights as hooks, scalers and subclasses leave them. Real stacks are in `stacks/`."""

import sys
import types

import pytest
import torch
from torch import nn

from probeboard.collector import Monitor, Probe
from probeboard.collector.pytorch.optimizers import watch_steps
from probeboard.core.history import Quantity
from probeboard.readers import find_dump
from probeboard.trace import NORM, Phase


def recorded(folder):
    """The norm of each slot, by name."""
    trace = find_dump(folder).snapshots[0].read()
    return {trace.slot_name(at): norm for at, norm in enumerate(trace.slots.statistics[:, NORM])}


def training():
    model = nn.Linear(4, 1, bias=False)
    return model, torch.optim.SGD(model.parameters(), 0.1)


def backward(model):
    model(torch.ones(1, 4)).sum().backward()  # the gradient's norm is 2


@pytest.fixture
def ends():
    heard = []
    stop = watch_steps(lambda optimizer, skipped: heard.append((optimizer, skipped)))
    yield heard
    stop()


def test_the_gradient_is_read_after_the_scripts_own_pre_hooks(tmp_path):
    def triple(*_):
        model.weight.grad *= 3

    model, optimizer = training()
    with Monitor(model, optimizer, tmp_path / "watched"), Probe(model, tmp_path / "dump") as probe:
        optimizer.register_step_pre_hook(triple)
        with probe.step():
            backward(model)
            optimizer.step()
    assert recorded(tmp_path / "dump")["Optimizer.weight.SGD.step.0.input.weight.grad"] == 6
    history = find_dump(tmp_path / "watched").logs[0].read()
    assert history.curves(Quantity.GRADIENT).values.tolist() == [[6]]
    assert list(optimizer._optimizer_step_pre_hooks.values()) == [triple]


def test_a_weight_is_read_after_the_pre_hook_that_gathers_it(tmp_path):
    def gather(module, _):
        module.weight.data = torch.full((1, 4), 2.0)

    model, _ = training()
    model.weight.data = torch.empty(0)
    model.register_forward_pre_hook(gather)
    with Probe(model, tmp_path) as probe, probe.step():
        backward(model)
    assert recorded(tmp_path)["Module.Linear.forward.0.parameters.weight"] == 4
    assert list(model._forward_pre_hooks.values()) == [gather]


def test_a_loss_that_a_closure_computes_is_recorded(tmp_path):
    model, optimizer = training()
    with Probe(model, tmp_path) as probe, probe.step():
        optimizer.step(lambda: backward(model))
    calls = find_dump(tmp_path).snapshots[0].read().calls
    assert calls.phase[calls.name.index("Tensor.sum.0.forward")] == Phase.FORWARD


def test_a_step_within_a_step_ends_once(ends):
    class Twice(torch.optim.SGD):
        def step(self):
            inner.step()
            inner.step()

    model, inner = training()
    (outer := Twice(model.parameters(), 0.1)).step()
    assert ends == [(outer, False)]


def test_a_step_that_raises_hides_no_later_one(ends):
    _, optimizer = training()
    with pytest.raises(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    optimizer.step()
    assert ends == [(optimizer, False)]
    assert not optimizer._optimizer_step_pre_hooks


def test_a_vendors_scaler_is_known_as_torchs_is(tmp_path, ends):
    """torch_npu's is a subclass, which has its own methods in a file of the same name."""
    source = """
class GradScaler(torch.amp.GradScaler):
    def step(self, optimizer):
        gradient = optimizer.param_groups[0]["params"][0].grad.div_(self.get_scale())
        if gradient.isfinite().all():
            optimizer.step()
"""
    vendor = {"torch": torch}
    exec(compile(source, "/torch_npu/npu/amp/grad_scaler.py", "exec"), vendor)
    (model, optimizer), scaler = training(), vendor["GradScaler"]("cpu")
    with Probe(model, tmp_path) as probe, probe.step():
        for factor in (1, torch.inf):
            scaler.scale(model(torch.ones(1, 4)).sum() * factor).backward()
            scaler.step(optimizer)
    assert ends == [(optimizer, False), (optimizer, True)]
    calls = find_dump(tmp_path).snapshots[0].read().calls
    assert calls.phase[calls.name.index("Tensor.div_.0.forward")] == Phase.OPTIMIZER


def test_a_stack_may_be_imported_after_the_watch_began(ends, monkeypatch):
    base = types.SimpleNamespace(DeepSpeedOptimizer=type("DeepSpeedOptimizer", (), {}))
    monkeypatch.setitem(sys.modules, "deepspeed.runtime.base_optimizer", base)
    _, inner = training()

    class Stage(base.DeepSpeedOptimizer):
        def step(self):
            inner.step()
            inner.step()

    (outer := Stage()).step()
    assert ends == [(outer, False)]
