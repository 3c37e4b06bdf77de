"""Differences that cancel are harmless. Those that are merely drowned are still suspects."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from probeboard.analysis.compare import compare_traces
from probeboard.collector import Probe
from probeboard.readers import find_dump
from tests.analysis.test_planted_faults import read
from tests.support.cli import result_of, run

WIDTH, HEADS = 64, 4
X = torch.randn(2, 12, WIDTH, generator=torch.Generator().manual_seed(1))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        nn.init.uniform_(self.norm.weight, 1, 3)
        self.scratch = None

    def forward(self, x):
        h = self.norm(x)
        q, k, v = (
            f(h).unflatten(-1, (HEADS, -1)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        if self.scratch:
            (q * self.scratch).abs()
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.out(mixed.transpose(1, 2).flatten(2))


class Adapted(nn.Module):
    def __init__(self, base, scale):
        super().__init__()
        self.base, self.scale = base, scale
        self.down, self.up = nn.Linear(WIDTH, 4, bias=False), nn.Linear(4, WIDTH, bias=False)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x)) * self.scale

    def merged(self, scale):
        self.base.weight.data += self.up.weight @ self.down.weight * scale
        return self.base


def record(path, *changes, dtype=torch.float32, backward=False, **options):
    torch.manual_seed(0)
    model = nn.Sequential(Layer(), Layer())
    with torch.no_grad():
        for change in changes:
            change(model)
    model.to(dtype)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with Probe(model, path, **options) as probe, probe.step():
        loss = model(X.to(dtype)).float().square().mean()
        if backward:
            loss.backward()
            optimizer.step()
    return path


def permute(*names, layer=0):
    def change(model):
        order = torch.arange(WIDTH).view(HEADS, 2, -1).transpose(1, 2).flatten()
        for name in names:
            for weight in getattr(model[layer], name).parameters():
                weight.copy_(weight[order])

    return change


def fold_norm(model):
    layer = model[1]
    for linear in (layer.q, layer.k, layer.v):
        linear.weight.mul_(layer.norm.weight)
    layer.norm.weight.fill_(1)


def adapt(model):
    for layer in model:
        layer.v = Adapted(layer.v, 0.5)


def merge(*scales):
    def change(model):
        for layer, scale in zip(model, scales, strict=True):
            layer.v = layer.v.merged(scale)

    return change


def modules(suspects):
    return [one["module"] for one in suspects]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("level", ["op", "module"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_heads_that_are_permuted_alike_are_harmless(tmp_path, dtype, level, backward):
    options = {"level": level, "backward": backward}
    golden = record(tmp_path / "g", **options)
    result = result_of(
        "compare", record(tmp_path / "t", permute("q", "k"), dtype=dtype, **options), golden
    )
    assert result["verdict"] == "noise"
    assert set(modules(result["harmless"])) == {"0.q", "0.k"}
    wrong = record(tmp_path / "w", permute("q", "k"), permute("q", layer=1), dtype=dtype, **options)
    result = result_of("compare", wrong, golden)
    assert modules(result["suspects"]) == ["1.q"] * len(result["suspects"]) != []
    assert set(modules(result["harmless"])) == {"0.q", "0.k"}


def test_what_cancels_does_not_hide_a_fault_in_the_same_module(tmp_path):
    target = record(tmp_path / "t", permute("q", "k"), lambda model: model[0].out.weight.mul_(1.01))
    assert modules(result_of("compare", target, record(tmp_path / "g"))["suspects"]) == ["0.out"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_folded_norm_is_harmless(tmp_path, dtype):
    pair = record(tmp_path / "t", fold_norm, dtype=dtype), record(tmp_path / "g")
    assert "1.norm" in modules(result_of("compare", *pair)["harmless"])
    text = run("compare", *pair).stdout
    assert text.startswith("noise: The runs differ, but their outcomes agree.")
    assert "Harmless: 1." in text


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_merged_adapter_is_harmless_unless_its_scale_is_wrong(tmp_path, dtype):
    golden = record(tmp_path / "g", adapt)
    merged = record(tmp_path / "t", adapt, merge(0.5, 0.5), dtype=dtype)
    assert result_of("compare", merged, golden)["verdict"] == "noise"
    wrong = record(tmp_path / "w", adapt, merge(0.5, 1.0), dtype=dtype)
    assert modules(result_of("compare", wrong, golden)["suspects"])[0].startswith("1.v")


def test_a_value_that_reaches_no_outcome_is_harmless(tmp_path):
    def scratch(factor):
        return lambda model: setattr(model[0], "scratch", torch.tensor(factor))

    result = result_of(
        "compare", record(tmp_path / "t", scratch(3.0)), record(tmp_path / "g", scratch(2.0))
    )
    assert (result["verdict"], modules(result["harmless"])) == ("noise", ["0"])


@pytest.mark.parametrize("level", ["op", "module"])
def test_a_fault_that_flat_attention_drowns_is_still_a_suspect(tmp_path, level):
    def flatten(model):
        for weight in (*model[0].q.parameters(), *model[0].k.parameters()):
            weight.mul_(0.03)

    target = record(tmp_path / "t", flatten, permute("q"), dtype=torch.bfloat16, level=level)
    result = result_of("compare", target, record(tmp_path / "g", flatten, level=level))
    assert result["outcomes"][0]["error"] < 0.01
    assert (modules(result["suspects"])[:1], result["harmless"]) == (["0.q"], [])


def test_a_fault_that_a_large_residual_drowns_is_still_a_suspect(tmp_path):
    def quieten(model):
        for weight in model[0].out.parameters():
            weight.mul_(0.003)

    def spoil(model):
        for name in "qkv":
            getattr(model[0], name).weight.neg_()

    target = record(tmp_path / "t", quieten, spoil, dtype=torch.bfloat16)
    result = result_of("compare", target, record(tmp_path / "g", quieten))
    assert result["outcomes"][0]["error"] < 0.01
    assert "0.v" in modules(result["suspects"])


@pytest.mark.parametrize("golden_dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("scale", [0.02, 0.5])
def test_an_adapter_of_any_size_may_be_merged_in_16_bits(tmp_path, golden_dtype, scale):
    def adapt(model):
        model[0].v = Adapted(model[0].v, scale)

    def merge(model):
        model[0].v = model[0].v.merged(scale)

    target = record(tmp_path / "target", adapt, dtype=torch.bfloat16)
    golden = record(tmp_path / "golden", adapt, merge, dtype=golden_dtype)
    assert result_of("compare", target, golden)["verdict"] == "noise"


@pytest.mark.parametrize("level", ["op", "module"])
@pytest.mark.parametrize("is_narrowed", [False, True])
def test_channels_that_are_permuted_alike_stay_harmless_in_training(tmp_path, level, is_narrowed):
    for side in ("target", "golden"):
        torch.manual_seed(0)
        model = nn.Sequential(
            nn.Linear(WIDTH, 16, bias=False), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, 8)
        )
        if side == "target":
            model[0].weight.data = model[0].weight.flip(0)
            model[3].weight.data = model[3].weight.flip(1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with Probe(model, tmp_path / side, level=level) as probe, probe.step():
            with torch.autocast("cpu", enabled=is_narrowed and side == "target"):
                loss = model(X).float().square().mean()
            loss.backward()
            optimizer.step()
    assert result_of("compare", tmp_path / "target", tmp_path / "golden")["verdict"] == "noise"


def test_a_factor_that_a_norm_cancels_and_a_residual_keeps_is_a_fault(tmp_path):
    class Doubling(Layer):
        def forward(self, x):
            return super().forward(2 * x)

    def add_norm(model):
        model.append(nn.RMSNorm(WIDTH))

    def double(model):
        model[1].__class__ = Doubling

    sides = record(tmp_path / "t", add_norm, double), record(tmp_path / "g", add_norm)
    traces = [read(find_dump(side).snapshots[0], "statistics") for side in sides]
    assert [one.suspect.module for one in compare_traces(*traces).diagnosis.findings] == ["1"]
