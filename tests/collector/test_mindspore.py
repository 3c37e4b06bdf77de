"""`Probe` on MindSpore cells, in PyNative mode."""

import json
import os
import subprocess
import sys
import threading
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from probeboard.collector import OptionError, Probe, seed_all
from probeboard.readers import find_dump
from probeboard.trace import MAX, CallKind, Phase
from tests.support.captures import capture_of, slot_named, tensor_named, trace_of
from tests.support.cli import result_of
from tests.support.corpus import ROOT
from tests.support.ports import mint, ms, nn, ops
from tests.support.server import free_port

BATCH = np.random.default_rng(0).standard_normal((4, 8), np.float32)


class Net(nn.Cell):
    """`middle` is given the network and the hidden tensor."""

    def __init__(self, middle=lambda net, x: ops.tanh(x)):
        super().__init__()
        self.up, self.inner, self.down = nn.Dense(8, 8), nn.Dense(8, 8), nn.Dense(8, 2)
        self.norm, self.drop = nn.BatchNorm1d(8), nn.Dropout(p=0.5)
        self.middle = middle
        random = np.random.default_rng(1)
        for parameter in self.trainable_params():
            parameter.set_data(ms.Tensor(random.standard_normal(parameter.shape, np.float32)))
        self.set_train()

    def construct(self, x):
        hidden = self.up(x)
        return self.down(self.middle(self, hidden) + hidden)


def gradients_of(net, batch=BATCH):
    loss_of = ms.value_and_grad(lambda x: net(x).square().mean(), 0, net.trainable_params())
    loss, (of_input, of_weights) = loss_of(ms.Tensor(batch))
    return loss, of_input, of_weights


def in_place(net, x):
    x = x * 2
    x[:, :2] = x[:, 2:4] * 3
    x += net.inner(x)
    return x


def recomputed(net, x):
    return ms.recompute(net.inner, x)


def recomputed_by_hooks(net, x):
    return ms.recompute(net.inner, x, use_reentrant=False)


def second_order(net, x):
    return ms.grad(lambda y: ops.tanh(y).square().sum())(x)


class Halving(nn.Cell):
    def construct(self, x):
        return x * 2

    def bprop(self, x, out, gradient):
        return (gradient * 0.5,)


@ms.jit
def compiled_function(x):
    return ops.softmax(x * 2, -1) + mint.tanh(x)


MIDDLES = {
    "batch norm and dropout": lambda net, x: net.drop(net.norm(x)),
    "random": lambda net, x: x * ops.rand(x.shape),
    "in place": in_place,
    "shared layer": lambda net, x: net.inner(net.inner(x)) * x,
    "half": lambda net, x: x.astype(ms.float16).tanh().astype(ms.float32),
    "views": lambda net, x: ops.cat(x.T.split(4)[::-1]).T[:, :1] * x[0],
    "recomputed": recomputed,
    "recomputed by hooks": recomputed_by_hooks,
    "second order": second_order,
    "custom bprop": lambda net, x: Halving()(x),
    "jit": lambda net, x: compiled_function(x),
    "vmap": lambda net, x: ms.vmap(ops.tanh)(x),
}


def bits_after_training(middle, watch):
    seed_all(3)
    net = Net(middle)
    optimizer = nn.Momentum(net.trainable_params(), 0.01, 0.9)
    with watch(net) as probe, probe.step() if probe else nullcontext():
        loss, of_input, of_weights = gradients_of(net)
        optimizer(of_weights)
    results = loss, of_input, *of_weights, *net.get_parameters(), ms.get_rng_state()
    return [result.asnumpy().tobytes() for result in results]


@pytest.fixture(autouse=True)
def hash_seed(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")  # which `seed_all` sets


@pytest.mark.parametrize("middle", MIDDLES.values(), ids=MIDDLES)
def test_training_keeps_its_bits(tmp_path, middle):
    levels = {
        level: bits_after_training(middle, lambda net: Probe(net, tmp_path / level, level=level))  # noqa: B023
        for level in ("op", "module", "kernel")
    }
    plain = bits_after_training(middle, lambda net: nullcontext())
    for level, bits in levels.items():
        assert bits == plain, level
        trace = trace_of(tmp_path / level)
        assert not [text for text in trace.warnings if "was compiled" not in text]
        assert "Cell.up.Dense.backward.0" in trace.calls.name


def test_every_wrapper_is_removed_even_after_an_error(tmp_path):
    owners = ops, mint, mint.nn.functional, ms.Tensor, nn.Cell, ops.Primitive, ops.MatMul

    def functions():
        return [
            (name, one) for owner in owners for name, one in vars(owner).items() if callable(one)
        ]

    net, before = Net(lambda net, x: compiled_function(x).reshape(7)), functions()
    with (
        pytest.raises(ValueError, match="shape"),
        Probe(net, tmp_path) as probe,
        probe.step(),
    ):
        net(ms.Tensor(BATCH))  # after an error under `grad`, MindSpore nests later passes
    assert functions() == before
    assert "Tensor.reshape.0.forward" in trace_of(tmp_path).calls.name


def test_values_are_those_that_mindspore_computed(tmp_path):
    net = Net(lambda net, x: x * net.inner.bias)
    optimizer, found = nn.SGD(net.trainable_params(), 0.1), []
    weight = net.down.weight.asnumpy().copy()

    def step():
        found.extend(gradients_of(net))
        optimizer(found[2])

    trace = capture_of(tmp_path, step, net, tensors=True)
    of_weights = {
        p.name: g.asnumpy() for p, g in zip(net.trainable_params(), found[2], strict=True)
    }
    to_output = tensor_named(trace, "Cell.down.Dense.backward.0.input.0")
    expected = {
        "Cell.Net.forward.0.input.0": BATCH,
        "Cell.down.Dense.forward.0.parameters.weight": weight,
        "Cell.down.Dense.backward.0.output.0": to_output @ weight,
        "Cell.Net.backward.0.output.0": found[1].asnumpy(),
        "Tensor.mul.0.backward.output.1": of_weights["inner.bias"],  # summed over the batch
        "Cell.up.Dense.parameters_grad.0.bias": of_weights["up.bias"],
        "Optimizer.down.weight.SGD.step.0.input.weight.grad": of_weights["down.weight"],
        "Optimizer.down.weight.SGD.step.0.output.weight": weight - 0.1 * of_weights["down.weight"],
    }
    for name, array in expected.items():
        np.testing.assert_allclose(tensor_named(trace, name), array, rtol=1e-4, atol=1e-4)
    rate = slot_named(trace, "Optimizer.down.weight.SGD.step.0.input.lr")
    assert trace.slots.value[rate] == 0.1
    frame = trace.stack_of(trace.calls.name.index("Tensor.mul.0.forward"))[0]
    assert "x * net.inner.bias" in frame.code


def test_an_operator_is_recorded_once_however_it_was_reached(tmp_path):
    by_name = ops.softmax, mint.add

    def middle(net, x):
        x = mint.nn.functional.relu(ops.Sigmoid()(ops.gelu(x[:, ::1])))
        return by_name[1](by_name[0](x), x)

    net = Net(middle)
    calls = capture_of(tmp_path, lambda: net(ms.Tensor(BATCH)), net).calls
    own = zip(calls.operator, calls.module, calls.kind, strict=True)
    assert [name for name, module, kind in own if not module and kind == CallKind.OPERATOR] == [
        *("Tensor.__getitem__", "Functional.gelu", "Primitive.Sigmoid", "MintFunctional.relu"),
        *("Primitive.Softmax", "Mint.add", "Tensor.add"),
    ]


def test_a_data_worker_is_no_part_of_the_step(tmp_path):
    net, worker = Net(), threading.Thread(target=lambda: ops.exp(ms.Tensor(BATCH)))
    trace = capture_of(tmp_path, lambda: (worker.start(), worker.join(), gradients_of(net)), net)
    assert {"Functional.exp", "Functional.tanh"} & set(trace.calls.operator) == {"Functional.tanh"}


def test_level_kernel_sees_backward_kernels(tmp_path):
    net = Net()
    calls = capture_of(tmp_path, lambda: gradients_of(net), net, level="kernel").calls
    assert calls.phase[calls.operator.index("Primitive.TanhGrad")] == Phase.BACKWARD


@pytest.mark.parametrize("middle", [recomputed, recomputed_by_hooks])
def test_recomputation_is_marked_and_changes_nothing(tmp_path, middle):
    for name, net in (("plain", Net(lambda net, x: net.inner(x))), ("again", Net(middle))):
        trace = capture_of(tmp_path / name, lambda: gradients_of(net), net)  # noqa: B023
    repeated = trace.calls.repeats[trace.calls.name.index("Cell.inner.Dense.forward.1")]
    assert trace.calls.name[repeated] == "Cell.inner.Dense.forward.0"
    assert result_of("compare", tmp_path / "again", tmp_path / "plain")["verdict"] == "identical"


def test_a_network_that_is_differentiated_itself_has_a_backward_record(tmp_path):
    net = Net()
    differentiate = ms.grad(net, None, net.trainable_params())
    trace = capture_of(tmp_path, lambda: differentiate(ms.Tensor(BATCH)), net)
    assert trace.slots.statistics[slot_named(trace, "Cell.Net.backward.0.input.0"), MAX] == 1


def test_each_call_of_the_network_is_a_micro_step(tmp_path):
    net = Net()
    calls = capture_of(tmp_path, lambda: [gradients_of(net) for _ in range(2)], net).calls
    for name in ("forward", "backward", "parameters_grad"):
        assert calls.micro_step[calls.name.index(f"Cell.up.Dense.{name}.1")] == 1


class Compiled(Net):
    @ms.jit
    def construct(self, x):
        return self.down(ops.tanh(self.up(x)))


def test_a_compiled_cell_is_recorded_at_its_boundary_and_the_capture_says_so(tmp_path):
    net = Compiled()
    trace = capture_of(tmp_path, lambda: gradients_of(net), net)
    assert "Compiled.construct was compiled" in trace.warnings[0]
    assert not any("Dense.forward" in name for name in trace.calls.name)
    for name in (
        "Jit.construct.0.forward.output.0",
        "Cell.Compiled.forward.0.parameters.up.weight",
        "Cell.Compiled.backward.0.output.0",
        "Cell.up.Dense.parameters_grad.0.weight",
    ):
        assert trace.slots.statistics[slot_named(trace, name), MAX] > 0


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int32", "bool"])
@pytest.mark.parametrize("shape", [(), (5, 7), (300, 1000)])
def test_numpy_torch_and_mindspore_give_one_sketch(tmp_path, dtype, shape):
    numbers = 10 * np.random.default_rng(0).standard_normal(shape, np.float32)
    in_torch = torch.tensor(numbers).to(getattr(torch, dtype))
    array = (in_torch.float() if dtype == "bfloat16" else in_torch).numpy()
    in_mindspore = ms.Tensor(array.T.copy()).astype(getattr(ms, dtype))
    cases = {
        "numpy": (Net(), array),
        "torch": (torch.nn.Identity(), in_torch),
        "mindspore": (Net(), in_mindspore.T if shape else in_mindspore),
    }
    found = set()
    for name, (model, value) in cases.items():
        with Probe(model, tmp_path / name, level="module") as probe, probe.step():
            probe.save("value", value)
        slots = trace_of(tmp_path / name).slots
        found.add(slots.sketches[slots.sketch[0]].tobytes() + slots.statistics[0].tobytes())
    assert len(found) == 1


def test_a_saved_value_brings_its_gradient(tmp_path):
    net = Net(lambda net, x: (y := probe.save("hidden", x * 2)) + 0 * compiled_function(y))
    with Probe(net, tmp_path, tensors=True) as probe, probe.step():
        gradients_of(net)
    trace = trace_of(tmp_path)
    np.testing.assert_array_equal(
        tensor_named(trace, "hidden_grad.0.debug"),
        tensor_named(trace, "Cell.down.Dense.backward.0.output.0"),
    )


def test_a_nan_is_traced_to_its_birth(tmp_path):
    net = Net(lambda net, x: ops.log(x))
    capture_of(tmp_path, lambda: gradients_of(net), net)
    assert result_of("overflow", tmp_path)["suspects"][0]["call"] == "Functional.log.0.forward"


def fit(callback):
    rows = ms.dataset.NumpySlicesDataset((BATCH, BATCH[:, :2]), ["x", "y"], shuffle=False)
    net = Net()
    model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.01))
    model.train(1, rows.batch(2), callbacks=[callback(net)], dataset_sink_mode=False)


def test_model_train_gives_one_capture_through_either_callback(tmp_path):
    from probeboard.collector.mindspore import ProbeCallback
    from probeboard.compat.mindspore import MsprobeStep, PrecisionDebugger

    probes = []

    def ours(net):
        probes.append(Probe(net, tmp_path / "ours"))
        return ProbeCallback(probes[0])

    fit(ours)
    probes[0].close()
    config = {"level": "mix", "statistics": {"list": ["Cell.up", "Tensor.__add__"]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    debugger = PrecisionDebugger(tmp_path / "config.json", dump_path=tmp_path / "theirs")
    fit(lambda net: MsprobeStep(debugger))
    debugger._close()
    assert [one.step for one in find_dump(tmp_path / "ours").snapshots] == [0, 1]
    whole, listed = (trace_of(tmp_path / name, step=1) for name in ("ours", "theirs"))
    assert "Optimizer.up.weight.SGD.step.0" in whole.calls.name
    assert "Cell.Net.forward.1" not in whole.calls.name
    for name in ("Cell.up.Dense.backward.0.input.0", "Tensor.add.0.forward.output.0"):
        np.testing.assert_array_equal(
            *(trace.slots.statistics[slot_named(trace, name)] for trace in (whole, listed))
        )
    with pytest.raises(StopIteration):
        slot_named(listed, "Cell.down.Dense.forward.0.output.0")
    with pytest.raises(OptionError, match="Module or a Cell"):
        debugger.start(torch.nn.Identity())


def test_seed_all_can_turn_dropout_off():
    from probeboard.compat.mindspore import seed_all

    ones = ms.Tensor(np.ones(64, np.float32))
    for is_off in (True, False):
        seed_all(rm_dropout=is_off)
        for dropped in (nn.Dropout(p=0.5).set_train()(ones), ops.dropout(ones, 0.5)):
            assert dropped.asnumpy().all() == is_off


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    script = ROOT / "tests/collector/mindspore_compiled.py"
    subprocess.run([sys.executable, script], check=True, cwd=folder)
    return folder


@pytest.mark.parametrize("mode", ["ast", "bytecode", "trace"])
def test_a_step_may_be_the_first_to_compile(compiled, mode):
    if mode == "bytecode" and sys.version_info >= (3, 12):
        pytest.skip("MindSpore reads no newer bytecode")
    for step in (0, 1):
        trace = trace_of(compiled / mode, step)
        assert "region was compiled" in trace.warnings[0]
        assert set(trace.calls.operator) - {"Jit.region"} == {"Tensor.add"}
        assert trace.slots.statistics[slot_named(trace, "Tensor.add.0.forward.output.0"), MAX] == 9


def test_graph_mode_keeps_its_boundary_and_level_l2_dumps_kernels(compiled):
    trace = trace_of(compiled / "graph")
    assert "was compiled" in trace.warnings[0]
    assert "Cell.SequentialCell.forward.0" in trace.calls.name
    assert any("MatMul" in name for name in trace_of(compiled / "kernels").calls.name)


def test_collectives_on_real_ranks_carry_a_nan_to_its_source(tmp_path):
    cluster = dict.fromkeys(("MS_SCHED_HOST", "MS_WORKER_IP"), "127.0.0.1")
    cluster.update(MS_WORKER_NUM="2", MS_SCHED_PORT=str(free_port()))
    processes = [
        subprocess.Popen(
            [sys.executable, ROOT / "tests/collector/mindspore_ranks.py"],
            cwd=tmp_path,
            env={**os.environ, **cluster, "MS_ROLE": role, "MS_NODE_ID": str(number)},
        )
        for number, role in enumerate(("MS_WORKER", "MS_WORKER", "MS_SCHED"))
    ]
    try:
        assert [process.wait(300) for process in processes[:2]] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    trace = trace_of(tmp_path / "capture")
    assert not trace.warnings
    for name, value in {
        "Distributed.all_reduce.0.forward.input.0": 1,
        "Distributed.all_reduce.0.forward.output.0": 3,
        "Distributed.broadcast.0.forward.output.0": 2,
    }.items():
        assert trace.slots.statistics[slot_named(trace, name), MAX] == value
    [suspect] = result_of("overflow", tmp_path / "capture")["suspects"]
    assert (suspect["rank"], suspect["call"]) == (1, "Functional.log.0.forward")
