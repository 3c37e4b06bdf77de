"""Loss, gradients, weights and random state are the same bits with the probe and without."""

import copy
import dataclasses
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import optimizer as optimizers
from torch.utils import checkpoint

from probeboard.collector import Probe
from probeboard.collector.recording.recorder import Recorder
from probeboard.collector.summaries.queue import Batch
from tests.support.captures import Block, Net, Wrap, trace_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@dataclasses.dataclass
class Result:
    value: torch.Tensor
    extras: dict


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def in_place(self, x):
    y = self.a(x)
    y[:, 0] = 0
    y[..., :2].mul_(2)
    y += x
    return self.b(self.relu(self.a(y))).clamp_(-1, 1)


def checkpointed(self, x, **options):
    x = checkpoint.checkpoint(lambda y: F.dropout(self.block(y.sin()), 0.3), self.a(x), **options)
    return self.b(x)


def selectively_checkpointed(self, x):
    saved = [torch.ops.aten.addmm.default]
    contexts = partial(checkpoint.create_selective_checkpoint_contexts, saved)
    return checkpoint.checkpoint(self.block, self.a(x), use_reentrant=False, context_fn=contexts)


def autocast(self, x):
    with torch.autocast("cpu", torch.bfloat16):
        return self.a(self.block(self.a(x))).float()


def tied(self, x):
    self.b.weight = self.a.weight
    return self.b(self.a(x)) + F.linear(x, self.a.weight)


def containers(self, x):
    result = self.boxed(self.a(x))
    return result.value + result.extras["twice"][0]


def cached(self, x):
    keys = []
    for token in x.unbind(1):
        keys.append(self.a(token))
        past = torch.stack(keys, 1)
    return F.scaled_dot_product_attention(self.b(x), past, past, is_causal=True)


def recurrent(self, x):
    packed = nn.utils.rnn.pack_padded_sequence(x, [5, 3], batch_first=True)
    return self.lstm(packed)[0].data.sum() + self.lstm(x)[1][0].sum()


def sparse(self, x):
    rows = self.table(torch.tensor([1, 1, 3]))
    matrix = torch.eye(3).to_sparse()
    return torch.sparse.mm(matrix, rows).sum() + (torch.eye(8).to_sparse_csr() @ x[0].T).sum()


def nested(self, x):
    parts = [x[0, :2], x[1]]
    jagged = self.a(torch.nested.as_nested_tensor(parts, layout=torch.jagged)).values()
    return jagged.sum() + self.b(torch.nested.as_nested_tensor(parts)).unbind()[1].sum()


def odd_dtypes(self, x):
    quantized = torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize()
    narrow = x.to(torch.float8_e4m3fn).float() + x.to(torch.float8_e5m2).float()
    spectrum = torch.fft.rfft(self.a(quantized + narrow))
    return (spectrum * spectrum.conj()).real.sum() + spectrum.conj().imag.sum()


def without_values(self, x):
    shape = (torch.empty(3, 4, device="meta") * 2).shape
    return self.a(x[:0]).sum() + self.b(x).sum() * torch.tensor(float(shape[0]))


def second_order(self, x):
    x = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(self.block(x).tanh().sum(), x, create_graph=True)
    return slope


def transformed(self, x):
    slopes = torch.vmap(torch.func.grad(lambda row: self.a(row).tanh().sum()))(x)
    return slopes + torch.vmap(self.b)(x)


def threaded(self, x):
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(lambda module: module(x), [self.a, self.block]))


def caught(self, x):
    try:
        return self.a(x[..., :3])
    except RuntimeError:
        return self.b(x)


def normalised(self, x):
    return F.max_pool1d(self.batch_norm(self.a(x)), 2) * torch.rand(4)


def fused_inference(self, x):
    with torch.no_grad():
        encoded = self.encoder.eval()(x)
    with torch.inference_mode():
        inferred = self.a(x)
    return self.b(encoded + inferred.clone())


def resized(self, x):
    buffer = torch.ones(2).mul(2)
    torch.add(x, 1, out=buffer.resize_(0))
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    return self.a(buffer) + freed.view(2, 2).new_ones(1)


def twice_backward(self, x):
    y = self.block(Doubled.apply(self.a(x)))
    y.sum().backward(retain_graph=True)
    return y


CASES = {
    function.__name__: function
    for function in (
        *(in_place, selectively_checkpointed, autocast, tied, containers, cached, recurrent),
        *(sparse, nested, odd_dtypes, without_values, second_order, transformed, threaded, caught),
        *(normalised, fused_inference, resized, twice_backward),
    )
} | {
    "reentrant": partial(checkpointed, use_reentrant=True),
    "non_reentrant": partial(checkpointed, use_reentrant=False),
}


def build(function):
    return Wrap(
        function,
        a=nn.Linear(8, 8),
        b=nn.Linear(8, 8),
        relu=nn.ReLU(inplace=True),
        block=Block(),
        boxed=Wrap(lambda _, y: Result(y.cos(), {"twice": [y * 2], "unused": y.exp()})),
        lstm=nn.LSTM(8, 4, batch_first=True),
        table=nn.Embedding(4, 8, sparse=True),
        batch_norm=nn.BatchNorm1d(5),
        encoder=nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    )


def bits_after_training(make, path=None, call=None, **options):
    torch.manual_seed(0)
    model = make()
    run = call(model) if call else model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    seen = []
    with (
        Probe(run if isinstance(run, nn.Module) else model, path, **options)
        if path
        else nullcontext() as probe
    ):
        for _ in range(2):
            with probe.step() if probe else nullcontext():
                loss = run(torch.randn(2, 5, 8)).square().mean()
                loss.backward()
                optimizer.step()
            seen += [loss, *(one.grad for one in model.parameters() if one.grad is not None)]
            optimizer.zero_grad()
    seen += [*model.state_dict().values(), torch.get_rng_state()]
    return [tensor.detach().to_dense().numpy().tobytes() for tensor in seen]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "options",
    [{"tensors": True, "checksums": True, "overflow": 1}, {"level": "module"}, {"level": "kernel"}],
    ids=["op", "module", "kernel"],
)
def test_training_is_unchanged_and_nothing_is_lost(case, options, tmp_path):
    make = partial(build, CASES[case])
    assert bits_after_training(make, tmp_path, **options) == bits_after_training(make)
    trace = trace_of(tmp_path, step=1)
    assert trace.complete, trace.warnings
    assert "Module.Wrap.backward.0" in trace.calls.name


class Breaks(Net):
    def forward(self, x):
        x = self.blocks[0](x)
        torch._dynamo.graph_break()
        return self.head(self.blocks[1](x))


def compile_one_block(model):
    model.blocks[0].compile(backend="aot_eager")
    return model


COMPILED = {
    "model": (Net, partial(torch.compile, backend="aot_eager", fullgraph=True)),
    "block": (Net, compile_one_block),
    "breaks": (Breaks, partial(torch.compile, backend="aot_eager")),
    "function": (Net, lambda net: torch.compile(lambda x: net(x), backend="eager", fullgraph=True)),
    "function_breaks": (Breaks, lambda net: torch.compile(lambda x: net(x), backend="aot_eager")),
}


@pytest.mark.parametrize(
    ("case", "level"), [*((case, "op") for case in COMPILED), ("function", "kernel")]
)
def test_compiled_code_makes_the_same_graphs_and_is_said_to_be_unseen(case, level, tmp_path):
    from torch._dynamo.utils import counters

    def outcome(path):
        torch._dynamo.reset()
        counters.clear()
        make, call = COMPILED[case]
        return bits_after_training(make, path, call, level=level), dict(counters["stats"])

    assert outcome(tmp_path) == outcome(None)
    trace = trace_of(tmp_path)
    assert trace.complete, trace.warnings
    assert any("torch.compile" in warning for warning in trace.warnings)
    assert any(name.endswith("head.Linear.parameters_grad.0") for name in trace.calls.name)


def global_state(model):
    return (
        nn.Module.__call__,
        torch.autograd.Variable._execution_engine,
        torch._C._len_torch_function_stack(),
        torch._C._len_torch_dispatch_stack(),
        len(optimizers._global_optimizer_pre_hooks),
        len(optimizers._global_optimizer_post_hooks),
        [len(parameter._backward_hooks or ()) for parameter in model.parameters()],
        [sorted(vars(module)) for module in model.modules()],
    )


@pytest.mark.parametrize("level", ["op", "kernel"])
def test_an_exception_passes_through_and_every_hook_goes(level, tmp_path):
    model = Net()
    before = global_state(model)
    with Probe(model, tmp_path, level=level) as probe:
        with pytest.raises(RuntimeError, match="normalized_shape"), probe.step():
            loss = model(torch.ones(2, 8)).sum()
            model(torch.ones(2, 7))
        assert global_state(model) == before
        size = (tmp_path / "step0/rank0/calls.probe").stat().st_size
        loss.backward()
        with probe.step():
            model(torch.ones(2, 8))
    assert (tmp_path / "step0/rank0/calls.probe").stat().st_size == size
    failed = trace_of(tmp_path)
    assert not failed.complete
    assert "ended early, with RuntimeError" in failed.warnings[0]
    assert trace_of(tmp_path, step=1).complete


@pytest.mark.parametrize(
    ("owner", "method"),
    [
        (Recorder, "begin"),
        (Recorder, "add"),
        (Recorder, "end"),
        (Recorder, "open"),
        (Batch, "finish"),
    ],
)
def test_a_failure_of_ours_is_one_warning(owner, method, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(owner, method, lambda *_: 1 / 0)
    assert bits_after_training(Net, tmp_path) == bits_after_training(Net)
    assert caplog.text.count("ZeroDivisionError") == 1
    assert not trace_of(tmp_path).complete


def test_the_model_copies_and_pickles_within_a_step(tmp_path):
    model = Net()
    with Probe(model, tmp_path) as probe, probe.step():
        model(torch.ones(8))
        copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    assert all(global_state(one) == global_state(model) for one in copies)


def test_a_forked_data_loader_does_not_write_into_the_step(tmp_path):
    model = Net()
    with Probe(model, tmp_path) as probe, probe.step():
        for batch in torch.utils.data.DataLoader(torch.ones(4, 8), 2, num_workers=1):
            model(batch)
    trace = trace_of(tmp_path)
    assert trace.complete
    assert "Module.Net.forward.1" in trace.calls.name
    assert "Torch.stack" not in trace.calls.operator


def test_activations_are_freed_when_the_script_drops_them(tmp_path):
    kept = []

    def forward(self, x):
        hidden = self.a(x)
        kept.append(weakref.ref(hidden))
        return self.b(hidden)

    model = build(forward)
    gc.disable()
    try:
        with Probe(model, tmp_path) as probe, probe.step():
            model(torch.ones(8))
            assert kept[0]() is None
    finally:
        gc.enable()
