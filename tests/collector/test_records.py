"""What a capture holds, checked against what torch itself computes."""

import zlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from probeboard.collector import Probe, seed_all
from probeboard.collector.pytorch import naming
from probeboard.readers import find_dump
from probeboard.trace import MAX, NORM, CallKind, Count, Phase
from probeboard.trace.arrays import ABSENT
from probeboard.trace.stacks import user_frame
from tests.support.captures import (
    Block,
    Net,
    Wrap,
    capture_of,
    slot_named,
    tensor_named,
    trace_of,
    train,
)
from tests.support.cli import result_of


def test_a_module_gets_only_its_own_share_of_a_gradient(tmp_path):
    inner = Wrap(lambda _, x, *, gate: x * x.sin() + gate.exp())
    model = Wrap(lambda self, x: self.inner(x, gate=x * 3) * 2 + x * 100, inner=inner)
    x = torch.randn(4, requires_grad=True)
    trace = capture_of(tmp_path, lambda: model(x).sum().backward(), model, tensors=True)
    x, name = x.detach(), "Module.inner.Wrap.backward.0"
    assert tensor_named(trace, f"{name}.input.0").tolist() == [2] * 4
    assert np.allclose(tensor_named(trace, f"{name}.output.0"), 2 * (x.sin() + x * x.cos()))
    assert np.allclose(tensor_named(trace, f"{name}.output.gate"), 2 * (3 * x).exp())


def test_an_operator_has_the_gradients_of_its_arguments_past_an_in_place_write(tmp_path):
    model = nn.Sequential(nn.Linear(4, 6), nn.ReLU(inplace=True))
    x = torch.randn(2, 3, 4, requires_grad=True)
    trace = capture_of(tmp_path, lambda: model(x).sum().backward(), model, tensors=True)
    passed = (model[0](x) > 0).float()
    for name, expected in {
        "Module.1.ReLU.backward.0.output.0": passed,
        "Module.0.Linear.backward.0.input.0": passed,
        "Functional.linear.0.backward.output.0": x.grad,
        "Functional.linear.0.backward.output.1": model[0].weight.grad,
        "Module.0.Linear.parameters_grad.0.bias": model[0].bias.grad,
    }.items():
        assert np.array_equal(tensor_named(trace, name), expected), name
    assert tensor_named(trace, "Functional.relu.0.forward.input.0").min() < 0


def test_users_of_autocasts_shared_cast_each_get_their_own_share(tmp_path):
    weight = torch.ones(1, 2, requires_grad=True)

    def action():
        with torch.autocast("cpu"):
            total = F.linear(torch.ones(2), weight) + F.linear(torch.full((2,), 4.0), weight)
        total.backward()

    trace = capture_of(tmp_path, action)
    shares = [slot_named(trace, f"Functional.linear.{n}.backward.output.1") for n in (0, 1)]
    assert trace.slots.statistics[shares, MAX].tolist() == [1, 4]


def test_an_unused_output_does_not_delay_a_backward_call(tmp_path):
    pair = Wrap(lambda _, x: (x.sin(), x.cos()))
    model = Wrap(lambda self, x: self.pair(self.first(x))[0], first=nn.Linear(3, 3), pair=pair)
    names = capture_of(tmp_path, lambda: model(torch.ones(3)).sum().backward(), model).calls.name
    assert names.index("Module.pair.Wrap.backward.0") < names.index("Functional.linear.0.backward")


def test_edges_settings_stacks_and_updates(tmp_path):
    trace = trace_of(train(tmp_path, tensors=True))
    slots, calls = trace.slots, trace.calls

    def source(name, column=slots.producer):
        return trace.slot_name(column[slot_named(trace, name)])

    norm = "Module.blocks.1.norm.LayerNorm.forward.0"
    assert source("Functional.linear.2.forward.input.0") == f"{norm}.output.0"
    assert source("Functional.layer_norm.1.forward.input.weight", slots.parameter) == (
        f"{norm}.parameters.weight"
    )
    assert slots.value[slot_named(trace, f"{norm}.input.self.eps")] == 1e-5
    assert calls.module[calls.name.index("Module.Net.forward.0")] == ""
    for name in ("Tensor.mul.1.forward", "Tensor.mul.1.backward", norm):
        assert user_frame(trace.stack_of(calls.name.index(name))).code.startswith("return x + self")

    step = "Optimizer.head.bias.SGD.step.0"
    assert source(f"{step}.input.bias.grad") == "Module.head.Linear.parameters_grad.0.bias"
    before, gradient, after = (
        tensor_named(trace, f"{step}.{slot}")
        for slot in ("parameters.bias", "input.bias.grad", "output.bias")
    )
    assert np.allclose(after, before - 0.1 * gradient)
    assert set(calls.phase[calls.kind == CallKind.UPDATE]) == {Phase.OPTIMIZER}


@pytest.mark.parametrize("size", [12, 50_000])
def test_writes_that_bypass_autograd_are_seen(size, tmp_path):
    x = torch.arange(float(size))
    array = x.numpy()

    def action():
        x.neg()
        array[[3, 5]] = array[[5, 3]]
        x.neg()
        array[7] = 1e6
        x.neg()

    trace = capture_of(tmp_path, action)
    inputs = [slot_named(trace, f"Tensor.neg.{n}.forward.input.0") for n in range(3)]
    assert trace.slots.statistics[inputs, MAX].tolist() == [size - 1, size - 1, 1e6]
    first, swapped, _ = trace.slots.sketches[trace.slots.sketch[inputs]]
    assert np.linalg.norm(first - swapped) == pytest.approx(8**0.5, rel=0.4)


def test_forms_counts_checksums_and_each_tensor_once(tmp_path):
    x = torch.tensor(
        [[0, np.nan, np.inf], [-np.inf, 3, torch.finfo(torch.bfloat16).min]]
    ).bfloat16()
    large = torch.randn(1000)
    trace = capture_of(
        tmp_path, lambda: (x.t(), large.clone().view(10, 100)), tensors=True, checksums=True
    )
    slot = slot_named(trace, "Tensor.t.0.forward.output.0")
    form = trace.slots.form_of(slot)
    assert (form.dtype, form.shape, form.strides, form.device) == (
        "bfloat16",
        (3, 2),
        (1, 3),
        "cpu",
    )
    assert trace.slots.counts[slot].tolist() == [1] * len(Count)
    assert trace.slots.plain_norm[slot] == pytest.approx(3)
    raw = x.t().contiguous().view(torch.int16).numpy().tobytes()
    assert trace.slots.checksum[slot] == f"crc32:{zlib.crc32(raw):08x}"
    assert tensor_named(trace, trace.slot_name(slot)).tobytes() == raw
    assert (tmp_path / "step0/rank0/tensors.bin").stat().st_size < 4200


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_unusual_tensors_have_their_values(tmp_path):
    x = torch.tensor([[3.0, 0], [0, -4]])
    values = {
        "sparse": x.to_sparse(),
        "nested": torch.nested.nested_tensor([x[0, :1], x[1]]),
        "jagged": torch.nested.nested_tensor([x[0, :1], x[1]], layout=torch.jagged),
        "quantized": torch.quantize_per_tensor(x, 0.5, 0, torch.qint8),
        "complex": torch.tensor([3 + 4j]).conj(),
        "fp8": x.to(torch.float8_e4m3fn),
        "scalar": torch.tensor(5),
        "expanded": torch.tensor(2.5).expand(2, 2),
        "array": x.numpy(),
    }
    with Probe(None, tmp_path) as probe, probe.step():
        probe.save("odd", values)
    trace = trace_of(tmp_path)
    assert trace.slots.statistics[:, NORM].tolist() == pytest.approx([5] * len(values))


@pytest.mark.parametrize("reentrant", [True, False])
def test_recomputation_is_marked_and_changes_no_verdict(reentrant, tmp_path):
    def run(path, wrap):
        torch.manual_seed(0)
        model = Wrap(lambda self, x: wrap(lambda y: self.block(y.sin()), x), block=Block())
        x = torch.randn(3, 8, requires_grad=True)
        return capture_of(path, lambda: model(x).sum().backward(), model)

    run(tmp_path / "plain", lambda function, x: function(x))
    calls = run(tmp_path / "again", lambda f, x: checkpoint(f, x, use_reentrant=reentrant)).calls
    repeats = {calls.name[n]: calls.name[to] for n, to in enumerate(calls.repeats) if to != ABSENT}
    assert repeats["Tensor.sin.1.forward"] == "Tensor.sin.0.forward"
    assert repeats["Module.block.up.Linear.forward.1"] == "Module.block.up.Linear.forward.0"
    assert (calls.repeats[calls.twin[calls.twin != ABSENT]] == ABSENT).all()
    assert result_of("compare", tmp_path / "again", tmp_path / "plain")["verdict"] == "identical"


def test_custom_operators_and_hand_written_backward(tmp_path):
    @torch.library.custom_op("probeboard_test::triple", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        return x * 3

    triple.register_autograd(lambda _, gradient: gradient.mul(3))
    x = torch.ones(2, requires_grad=True)
    trace = capture_of(tmp_path, lambda: torch.ops.probeboard_test.triple(x).sum().backward())
    assert (
        trace.slots.statistics[slot_named(trace, "probeboard_test.triple.0.backward.output.0"), MAX]
        == 3
    )
    inner = trace.calls.name.index("Tensor.mul.0.forward")
    assert trace.calls.phase[inner] == Phase.BACKWARD
    assert trace.calls.name[trace.calls.parent[inner]] == "probeboard_test.triple.0.backward"


def test_every_function_that_torch_can_report_has_a_name_or_is_passed_over():
    functions = [f for group in torch.overrides.get_overridable_functions().values() for f in group]
    names = {known.name for known in map(naming._operator_of, functions) if known}
    assert {"Tensor.pow", "Tensor.__rsub__", "Torch.einsum", "Functional.max_pool2d"} <= names
    assert not {"Tensor.size", "Tensor.backward", "Tensor.is_contiguous"} & names


def test_python_operators(tmp_path):
    x = torch.ones(2, 2)
    trace = capture_of(tmp_path, lambda: (x**2, 2**x, 1 - x, 1 / x, x // 2, x % 2, -x, x @ x.T))
    assert trace.complete
    assert len(trace.calls) == 9


def test_kernel_level_sees_backward_kernels_in_their_modules(tmp_path):
    calls = trace_of(train(tmp_path, level="kernel")).calls
    kernel = calls.name.index("Aten.native_layer_norm_backward.0.forward")
    assert (calls.phase[kernel], calls.module[kernel]) == (Phase.BACKWARD, "blocks.1.norm")
    assert calls.module[calls.name.index("Aten.addmm.0.forward")] == "blocks.0.up"


def test_micro_steps_follow_each_model_chunk_through_an_interleaved_schedule(tmp_path):
    chunks = [Block(), Block()]

    def schedule():
        first = chunks[0](torch.ones(8))
        second = chunks[0](torch.zeros(8))
        for hidden in (first, second):
            chunks[1](hidden).sum().backward()

    calls = capture_of(tmp_path, schedule, chunks).calls
    for name, micro_step in {
        "Module.1.up.Linear.forward.0": 0,
        "Module.0.up.Linear.backward.0": 0,
        "Module.0.up.Linear.forward.1": 1,
        "Module.0.up.Linear.parameters_grad.1": 1,
    }.items():
        assert calls.micro_step[calls.name.index(name)] == micro_step


def test_a_closure_and_clipping(tmp_path):
    model = nn.Linear(2, 1)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)

    def closure():
        loss = model(torch.ones(2)).square().sum()
        loss.backward()
        return loss

    def action():
        optimizer.step(closure)
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)

    trace = capture_of(tmp_path, action, model)
    phases = dict(zip(trace.calls.name, trace.calls.phase, strict=True))
    assert phases["Functional.linear.1.forward"] == Phase.FORWARD
    assert phases["Torch.clamp.0.forward"] == Phase.OPTIMIZER
    assert trace.slots.known[slot_named(trace, "Optimizer.bias.LBFGS.step.0.input.bias.grad")].all()


def test_the_environment_is_kept_without_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("HCCL_DETERMINISTIC", "true")
    monkeypatch.setenv("HCCL_TOKEN", "hunter2")
    environment = find_dump(train(tmp_path, config={"data": {"batch": 2}})).environment
    assert environment["version.torch"] == torch.__version__
    assert (environment["env.HCCL_DETERMINISTIC"], environment["seed.torch"]) == ("true", "0")
    assert environment["config.data.batch"] == "2"
    assert "hunter2" not in str(environment)


def test_seed_all_repeats_draws_and_can_turn_dropout_off(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")

    def draws(**options):
        seed_all(7, **options)
        return np.random.rand(), torch.rand(1).item(), F.dropout(torch.ones(99)).min().item()

    assert draws(dropout=False)[2] == 1
    assert draws() == draws()
    assert draws()[2] == 0


def test_sketches_find_a_permutation_that_statistics_cannot(tmp_path):
    def swap_rows(model):
        weight = model.blocks[1].up.weight
        weight[[0, 1]] = weight[[1, 0]]

    golden = train(tmp_path / "golden")
    assert result_of("compare", train(tmp_path / "same"), golden)["verdict"] == "identical"
    narrow = train(tmp_path / "narrow", dtype=torch.bfloat16)
    assert result_of("compare", narrow, golden)["verdict"] == "noise"
    suspect = result_of("compare", train(tmp_path / "swapped", swap_rows), golden)["suspects"][0]
    assert (suspect["module"], suspect["kind"]) == ("blocks.1.up", "parameter")


def test_two_probes_can_run_at_once(tmp_path):
    first, second = Net(), Block()
    with Probe(first, tmp_path / "a") as a, Probe(second, tmp_path / "b") as b, a.step(), b.step():
        first(second(torch.ones(8))).sum().backward()
    assert "Module.Net.backward.0" in trace_of(tmp_path / "a").calls.name
    assert "Module.Block.backward.0" in trace_of(tmp_path / "b").calls.name
