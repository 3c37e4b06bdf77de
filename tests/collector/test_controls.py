"""Filters and triggers, and the warnings that explain an empty capture."""

import pytest
import torch
from torch import nn

from probeboard.collector import NonFiniteError, OptionError, Probe
from probeboard.readers import find_dump
from probeboard.trace import MAX, Phase, Role, ValueKind
from tests.support.captures import (
    Net,
    Wrap,
    calls_with,
    capture_of,
    slot_named,
    tensor_named,
    trace_of,
    train,
)
from tests.support.cli import result_of


def modules_with_slots(trace):
    return {trace.calls.module[call] for call in trace.slots.call}


def steps_of(path):
    return [snapshot.step for snapshot in find_dump(path).snapshots]


def test_steps(tmp_path, capsys):
    assert steps_of(
        train(tmp_path, count=8, steps=[10, "13-14", range(16, 99)], first_step=10)
    ) == [*(10, 13, 14, 16, 17)]
    assert capsys.readouterr().err.count("Probeboard: recorded") == 1


def test_include_and_exclude_bring_what_a_module_holds(tmp_path):
    trace = trace_of(train(tmp_path, include="blocks.1", exclude=["*.norm", "gelu"]))
    assert modules_with_slots(trace) == {"blocks.1", "blocks.1.up", "blocks.1.act", "blocks.1.down"}
    assert "Functional.linear.2.backward" in trace.calls.name
    assert not any("gelu" in name or "blocks.0" in name for name in trace.calls.name)


def test_scope_covers_a_stretch_and_its_backward(tmp_path):
    trace = trace_of(train(tmp_path, scope=["blocks.0.down", "blocks.1.norm"], level="module"))
    assert modules_with_slots(trace) == {"blocks.0.down", "blocks.1", "blocks.1.norm"}
    assert "Module.blocks.0.down.Linear.parameters_grad.0" in trace.calls.name


def test_phases_and_roles(tmp_path):
    trace = trace_of(train(tmp_path, phases="backward", roles=["output"]))
    assert set(trace.calls.phase[trace.slots.call]) == {Phase.BACKWARD}
    assert set(trace.slots.role) == {Role.OUTPUT}


def test_structure_only(tmp_path):
    slots = trace_of(train(tmp_path, statistics=False)).slots
    assert (2, 5, 16) in set(slots.shape)
    assert not slots.known[slots.kind == ValueKind.TENSOR].any()


def test_tensors_by_pattern(tmp_path):
    assert calls_with(trace_of(train(tmp_path, tensors=["head"])), "location") == {
        *(f"Module.head.Linear.{what}.0" for what in ("forward", "backward", "parameters_grad")),
        *(f"Functional.linear.4.{phase}" for phase in ("forward", "backward")),
        *(f"Optimizer.head.{name}.SGD.step.0" for name in ("weight", "bias")),
    }


def test_save_and_switching(tmp_path):
    x = torch.ones(2, requires_grad=True)
    with Probe(None, tmp_path) as probe:
        for step in range(3):
            probe.enabled = step != 1
            with probe.step():
                hidden = probe.save("hidden", x * 2)
                probe.enabled = False
                loss = hidden.mul(7).sum()
                probe.enabled = True
                loss.backward()
    assert steps_of(tmp_path) == [0, 2]
    trace = trace_of(tmp_path)
    saved = [slot_named(trace, name) for name in ("hidden.0.debug", "hidden_grad.0.debug")]
    assert trace.slots.statistics[saved, MAX].tolist() == [2, 7]
    assert "Tensor.sum.0.forward" not in {trace.calls.name[call] for call in trace.slots.call}


def masked_then_broken(self, x, broken):
    scores = x.masked_fill(x > 5, -torch.inf).softmax(-1)
    dropped = torch.where(x > 0, (-x - 9).sqrt().nan_to_num(), x)
    torch.empty(4).fill_(torch.nan).isnan()
    return self.head((scores + dropped - 100 * broken).abs().sub(50 * broken).neg().add(9).log())


def test_overflow_mode_keeps_only_the_harmful_birth_and_stops(tmp_path):
    model = Wrap(masked_then_broken, head=nn.Linear(8, 1))
    with pytest.raises(NonFiniteError, match=r"Tensor\.log\.0\.forward, step 2"):  # noqa: SIM117
        with Probe(model, tmp_path, overflow=1, stop_on_overflow=True) as probe:
            for step in range(5):
                with probe.step():
                    model(torch.arange(8.0), step >= 2).sum().backward()
    assert steps_of(tmp_path) == [0, 1, 2]
    assert not calls_with(trace_of(tmp_path, 1), "location")
    trace = trace_of(tmp_path, 2)
    assert calls_with(trace, "location") == {"Tensor.log.0.forward"}
    assert (tensor_named(trace, "Tensor.log.0.forward.input.0") < 0).all()
    result = result_of("overflow", tmp_path)
    assert [(one["step"], one["call"]) for one in result["suspects"]] == [
        (2, "Tensor.log.0.forward")
    ]


def test_overflow_follows_the_real_edge_between_two_alike_nans(tmp_path):
    def forward(self, x):
        harmful, harmless = self.first(x), self.second(x)
        return harmful * 2 + harmless.nan_to_num()

    model = Wrap(forward, first=Wrap(lambda _, x: x.log()), second=Wrap(lambda _, x: x.sqrt()))
    capture_of(tmp_path, lambda: model(-torch.ones(4)).sum(), model)
    result = result_of("overflow", tmp_path)
    assert [suspect["module"] for suspect in result["suspects"]] == ["first"]
    assert [origin["module"] for origin in result["harmless"]] == ["second"]
    assert result["suspects"][0]["reason"].endswith("4 of its 4 values are not finite")


def test_a_nan_born_in_backward(tmp_path):
    model = Wrap(
        lambda self, x: self.root(self.a(x) * 0),
        a=nn.Linear(2, 2),
        root=Wrap(lambda _, x: x.sqrt()),
    )
    trace = capture_of(tmp_path, lambda: model(torch.ones(2)).sum().backward(), model, overflow=1)
    suspect = result_of("overflow", tmp_path)["suspects"][0]
    assert (suspect["module"], suspect["call"]) == ("root", "Tensor.sqrt.0.backward")
    assert "Tensor.sqrt.0.backward" in calls_with(trace, "location")


def test_a_reference_keeps_tensors_only_where_the_run_first_leaves_it(tmp_path):
    golden = train(tmp_path / "golden", checksums=True, count=2)
    assert not calls_with(trace_of(train(tmp_path / "same", reference=golden)), "location")
    target = train(
        tmp_path / "off", lambda net: net.blocks[1].up.bias.add_(1), reference=golden, count=2
    )
    assert calls_with(trace_of(target), "location") == {"Functional.linear.2.forward"}
    assert not calls_with(trace_of(target, 1), "location")


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"steps": [5]}, "steps=[5] matches none of the steps that ran, 0 to 0"),
        ({"ranks": 3}, "ranks=3 matches none of the run's 1"),
        ({"count": 0}, "no step was begun"),
        ({"include": "blokcs"}, "In include, 'blokcs' matched no call"),
    ],
)
def test_an_empty_capture_says_why(options, warning, tmp_path, caplog):
    result = result_of("compare", train(tmp_path / "empty", **options), train(tmp_path / "golden"))
    assert result["verdict"] == "inconclusive"
    assert warning in caplog.text
    assert any(warning in text for text in result["warnings"])
    assert result_of("overflow", tmp_path / "empty")["verdict"] == "inconclusive"


def test_a_forward_called_directly_is_named(tmp_path):
    model = Net()
    trace = capture_of(tmp_path, lambda: model.blocks[1].forward(torch.ones(8)), model)
    assert "blocks.1: its forward was called directly" in trace.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": "L1"}, "'module', 'op', 'kernel'"),
        ({"steps": ["6-4"]}, "steps holds '6-4'"),
        ({"ranks": [-1]}, "ranks holds -1"),
        ({"phases": ["input"]}, "'forward', 'backward', 'optimizer'"),
        ({"scope": ["one"]}, "two names"),
        ({"tensors": 1}, "tensors is 1"),
        ({"stop_on_overflow": True}, "needs overflow"),
        ({"reference": "nowhere"}, "not the folder of a capture with checksums"),
        ({"server": "localhost:8000"}, "http://"),
    ],
)
def test_a_wrong_option_is_refused_at_the_start(options, message, tmp_path):
    with pytest.raises(OptionError, match=message):
        Probe(Net(), tmp_path, **options)
