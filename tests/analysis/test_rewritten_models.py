"""One model written in several ways: no rewrite is a fault, and none hides one."""

import copy
import math
from itertools import count

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from probeboard.analysis.compare import compare_traces
from probeboard.analysis.diagnose import Status
from probeboard.collector import Probe
from probeboard.jobs.local import export_alignment
from probeboard.readers import find_dump
from tests.support.captures import slot_named, trace_of
from tests.support.cli import result_of

WIDTH, HEADS, TOKENS = 16, 2, 6


class Norm(nn.Module):
    fused, eps = False, 1e-6

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(1 + torch.randn(WIDTH) / 10)

    def forward(self, x):
        if self.fused:
            return F.rms_norm(x, (WIDTH,), self.weight, self.eps)
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.names = ["q_proj", "k_proj", "v_proj", "o_proj"]
        for name in self.names:
            self.add_module(name, nn.Linear(WIDTH, WIDTH, bias=False))
        self.style, self.order, self.gain = "eager", (0, 1, 2), 1.0

    def forward(self, x):
        *layers, out = (getattr(self, name) for name in self.names)
        fused = layers[0](x).chunk(3, -1) if len(layers) == 1 else None
        heads = {
            n: (fused[n] if fused else layers[n](x)).unflatten(-1, (HEADS, -1)).transpose(1, 2)
            for n in self.order
        }
        q, k, v, scale = heads[0], heads[1], heads[2], self.gain / math.sqrt(WIDTH / HEADS)
        if self.style == "sdpa":
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale)
        else:
            keys = k.transpose(2, 3)
            scores = (q * scale) @ keys if self.style == "scaled_query" else q @ keys * scale
            future = torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu(1)
            mixed = scores.masked_fill(future, -math.inf).softmax(-1) @ v
        return out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    commuted = False

    def __init__(self):
        super().__init__()
        self.norm, self.attn = Norm(), Attention()
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH), nn.Tanh(),
            nn.Linear(WIDTH, WIDTH),
        )  # fmt: skip

    def forward(self, x):
        x = self.attn(self.norm(x)) + x if self.commuted else x + self.attn(self.norm(x))
        return x + self.mlp(x)


class Wrapper(nn.Module):
    def __init__(self, name, inner):
        super().__init__()
        self.add_module(name, inner)

    def forward(self, x):
        return next(self.children())(x)


def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(20, WIDTH), Block(), Block(), nn.Linear(WIDTH, 20))


def setting(kind, **values):
    def rewrite(model):
        for module in model.modules():
            if isinstance(module, kind):
                vars(module).update(values)
        return model

    return rewrite


def renamed(model):
    for block in model[1:3]:
        attention, names = block.attn, ["query", "key", "value", "dense"]
        attention._modules = dict(zip(names, attention.children(), strict=True))
        attention.names, attention.__class__ = names, type("Heads", (Attention,), {})
    named = nn.Sequential()
    for name, layer in zip(["words", "lower", "upper", "head"], model, strict=True):
        named.add_module(name, layer)
    return named


def with_dropouts(model):
    for block in model[1:3]:
        first, gelu, second, tanh, third = block.mlp
        block.mlp = nn.Sequential(first, gelu, nn.Dropout(0), nn.Identity(), second, tanh, third)
    return model


def with_fused_qkv(model):
    for block in model[1:3]:
        *layers, out = block.attn.children()
        qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        qkv.weight.data = torch.cat([layer.weight.data for layer in layers])
        block.attn._modules, block.attn.names = {"qkv": qkv, "o_proj": out}, ["qkv", "o_proj"]
    return model


class Transposed(nn.Linear):
    """Keeps its weight as [in, out] and works on rows, as GPT-2's layers do."""

    def forward(self, x):
        return torch.addmm(self.bias, x.flatten(0, 1), self.weight).unflatten(0, x.shape[:2])


def with_transposed_weights(model):
    for layer in (model[1].mlp[0], model[2].mlp[4], model[3]):
        layer.weight.data, layer.__class__ = layer.weight.data.T.contiguous(), Transposed
    return model


def checkpointed(model):
    model[1], model[2] = checkpoint_wrapper(model[1]), checkpoint_wrapper(model[2])
    return model


REWRITES = {
    "sdpa": setting(Attention, style="sdpa"),
    "scaled_query": setting(Attention, style="scaled_query"),
    "key_first": setting(Attention, order=(1, 2, 0)),
    "fused_norm": setting(Norm, fused=True),
    "fused_qkv": with_fused_qkv,
    "transposed_weights": with_transposed_weights,
    "commuted": setting(Block, commuted=True),
    "wrapped": lambda model: Wrapper("_fsdp_wrapped_module", Wrapper("module", model)),
    "prefixed": lambda model: Wrapper("network", model),
    "checkpointed": checkpointed,
    "renumbered": with_dropouts,
    "renamed": renamed,
    "renamed_key_first_sdpa": lambda m: renamed(
        setting(Attention, style="sdpa", order=(1, 2, 0))(m)
    ),
}


def wrong_scale(model):
    model[2].attn.gain = 2.0
    return model[2].attn


def wrong_epsilon(model):
    model[2].norm.eps = 0.01
    return model[2].norm


def swap_weights(first, second):
    first.weight, second.weight = second.weight, first.weight
    return first


def layers_swapped(model):
    return swap_weights(model[1].mlp[2], model[2].mlp[2])


def query_and_key_swapped(model):
    swap_weights(model[2].attn.q_proj, model[2].attn.k_proj)
    return model[2].attn


FAULTS = [wrong_scale, wrong_epsilon, layers_swapped, query_and_key_swapped]


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("captures"), count()

    def run(model, **options):
        path = folder / str(next(numbers))
        with Probe(model, path, **options) as probe, probe.step():
            model(torch.arange(2 * TOKENS).view(2, TOKENS)).float().square().mean().backward()
        return path

    return run


@pytest.fixture(scope="module")
def golden(capture):
    return capture(build())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_rewrite_is_no_fault(capture, golden, rewrite, dtype):
    result = result_of("compare", capture(REWRITES[rewrite](build()).to(dtype)), golden)
    assert result["suspects"] == []
    assert result["verdict"] in ("identical", "noise")


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_rewrite_hides_no_fault(capture, golden, rewrite, fault):
    model = build()
    faulty = fault(model)
    model = REWRITES[rewrite](model)
    (path,) = (path for path, module in model.named_modules() if module is faulty)
    first = result_of("compare", capture(model), golden)["suspects"][0]
    assert f"{first['module']}.".startswith(f"{path}.")


def test_an_intermediate_of_rewritten_code_stays_paired_and_says_why_it_is_not_judged(
    capture, golden
):
    target = trace_of(capture(REWRITES["scaled_query"](build())))
    comparison = compare_traces(target, trace_of(golden))
    alignment, diagnosis = comparison.alignment, comparison.diagnosis
    scores = slot_named(target, "Tensor.matmul.0.forward.output.0")
    (row,) = (alignment.target_slot == scores).nonzero()[0]
    assert alignment.paired[row]
    assert comparison.measures.error[row] == pytest.approx(1 - math.sqrt(HEADS / WIDTH), rel=0.2)
    assert (diagnosis.status[row], diagnosis.rule[row]) == (Status.UNCHECKED, "rewritten")


def test_renamed_layers_are_known_by_their_sketches_once_their_statistics_have_drifted(capture):
    model = build()
    for weight in model.parameters():
        weight.data += weight.data.std() / 10
    target = capture(REWRITES["renamed_key_first_sdpa"](model))
    names = export_alignment(find_dump(target), find_dump(capture(build())))
    assert "lower.attn.key.Linear: 1.attn.k_proj.Linear" in names


def test_a_compiled_model_pairs_at_its_boundary_and_gradients(capture, golden):
    result = result_of("compare", capture(torch.compile(build(), backend="eager")), golden)
    assert result["suspects"] == []
    assert result["counts"]["matched"] > len(list(build().parameters()))


def test_a_fault_in_a_second_output_is_not_taken_for_a_convention(capture):
    class Router(nn.Module):
        def forward(self, x):
            return x.tanh(), x.sigmoid()

    class OtherRouter(nn.Module):
        def forward(self, x):
            return x.tanh(), x.relu()

    class Product(Wrapper):
        def forward(self, x):
            return torch.mul(*super().forward(x))

    words = nn.Embedding(20, WIDTH)
    target, golden = (
        capture(nn.Sequential(copy.deepcopy(words), Product("router", router)))
        for router in (OtherRouter(), Router())
    )
    assert result_of("compare", target, golden)["suspects"][0]["module"] == "1.router"


@pytest.mark.parametrize(("gain", "modules"), [(1, []), (2, ["1.layers.0"])])
def test_another_class_may_hold_the_batch_on_another_axis(capture, gain, modules):
    class Dense(nn.Linear):
        def forward(self, x):
            return gain * super().forward(x)

    class TokensFirst(Wrapper):
        def forward(self, x):
            return super().forward(x.transpose(0, 1)).transpose(0, 1)

    class Layers(nn.Sequential):
        pass

    def model(block, layers, layer):
        torch.manual_seed(0)
        inner = layers(layer(WIDTH, WIDTH), layer(WIDTH, WIDTH))
        return nn.Sequential(nn.Embedding(20, WIDTH), block("layers", inner))

    target = capture(model(TokensFirst, Layers, Dense), level="module")
    golden = capture(model(Wrapper, nn.Sequential, nn.Linear), level="module")
    assert [
        one["module"] for one in result_of("compare", target, golden)["suspects"][:1]
    ] == modules


def test_a_capture_with_no_step_is_inconclusive(tmp_path, golden):
    with Probe(build(), tmp_path, steps=[5]) as probe, probe.step():
        pass
    for dumps in ((tmp_path, golden), (golden, tmp_path), (tmp_path, tmp_path)):
        assert result_of("compare", *dumps)["verdict"] == "inconclusive"
