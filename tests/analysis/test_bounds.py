"""Each rule has a case that is answered rightly with it, and wrongly without it."""

import copy
import json
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import probeboard
from benchmarks.planted import cases
from benchmarks.planted.faults import aten
from benchmarks.planted.record import capture
from probeboard.analysis.diagnose import bounds
from probeboard.collector import Probe
from tests.analysis.test_narrowed_products import Truncating
from tests.analysis.test_planted_faults import planted
from tests.analysis.test_statistics_verdicts import NAMES, sgd_dump
from tests.support import dumps

RUNS = {run.name: run for run in cases.faulty() + cases.clean()}
X = torch.randn(16, 64, generator=torch.Generator().manual_seed(0))
CASES = {}


class Expected(NamedTuple):
    verdict: str
    module: str | None = None


NOISE = Expected("noise")


def case(rule):
    """A case writes `target` and `golden`, and perhaps `baseline` and `rules`, into its folder."""

    def register(write):
        CASES[rule] = write
        return write

    return register


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Spoiling(TorchDispatchMode):
    def __init__(self, name, change):
        super().__init__()
        self.name, self.change = name, change

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        return self.change(result) if func.overloadpacket.__name__ == self.name else result


def record(path, function, x=X, kernels=None, **options):
    model = nn.Sequential(function if isinstance(function, nn.Module) else Function(function))
    with kernels or nullcontext(), Probe(model, path, **options) as probe, probe.step():
        model(x)


def in_bfloat16(folder, function, x=X, **options):
    record(folder / "target", function, x.bfloat16(), **options)
    record(folder / "golden", function, x, **options)


def of_run(folder, run, verdict="noise"):
    capture(run, folder / "target")
    capture(run.golden, folder / "golden")
    return Expected("diverged", run.fault.module) if run.fault else Expected(verdict)


def linear():
    torch.manual_seed(0)
    return nn.Linear(64, 64)


@case("rounding")
def a_first_rounding(folder):
    in_bfloat16(folder, lambda x: x * x, X.bfloat16().float())
    return NOISE


@case("tf32")
def narrowed_products(folder):
    record(folder / "target", linear(), kernels=Truncating({"addmm"}))
    record(folder / "golden", linear())
    (folder / "rules").write_text("tf32: [matmul]")
    return NOISE


@case("inherited")
def an_error_that_a_call_enlarges(folder):
    in_bfloat16(folder, lambda x: (x.float() * 4).exp())
    return NOISE


@case("recent_level")
def an_error_that_large_elements_hid(folder):
    of_run(folder, RUNS["switch-experts_swapped-fp32-0"])
    return Expected("diverged", "second.experts.2.0")


@case("approximation")
def a_librarys_own_tanh(folder):
    record(folder / "target", torch.tanh, kernels=Spoiling("tanh", lambda y: aten.mul(y, 1 - 3e-5)))
    record(folder / "golden", torch.tanh)
    return NOISE


@case("saturated")
def the_inverse_of_what_is_all_rounding(folder):
    in_bfloat16(folder, lambda x: x + 1e-9 / ((x + 900) - 900 + 1e-3), X.abs() + 0.5)
    return NOISE


@case("kink")
def gradients_through_relus(folder):
    return of_run(folder, RUNS["conv-straight_through-bf16-0"])


@case("angle")
def positions_in_16_bits(folder):
    in_bfloat16(folder, torch.cos, torch.arange(4096.0))
    return Expected("diverged", "0")


@case("all_zero")
def a_lost_gradient_in_a_dump_of_statistics(folder):
    for side, gradient in (("target", np.zeros(4)), ("golden", X[0, :4])):
        x, w, b, y = (dumps.tensor(one, "bfloat16") for one in (X, X[:4], X[1, :4], X[:, :4]))
        backward = {"input": [y], "output": [x, w, dumps.tensor(gradient, "bfloat16")]}
        records = {"Functional.linear.0.forward": dumps.call([x, w, b], y)}
        dumps.write_dump(folder / side, records | {"Functional.linear.0.backward": backward})
    return Expected("diverged")


@case("seed")
def a_loss_that_is_a_little_too_large(folder):
    for side, dtype in (("target", torch.bfloat16), ("golden", torch.float32)):
        model = linear().to(dtype)
        with Probe(model, folder / side) as probe, probe.step():
            loss = nn.functional.cross_entropy(8 * model(X.to(dtype)).float(), torch.arange(16))
            (loss * 1.03 if side == "target" else loss).backward()
    return Expected("diverged", "")


@case("optimizer")
def weights_updated_in_another_order(folder):
    sgd_dump(folder / "target", dict.fromkeys(reversed(NAMES), 0.1))
    sgd_dump(folder / "golden", dict.fromkeys(NAMES, 0.1))
    return NOISE


@case("near_tie")
def a_flipped_router(folder):
    return of_run(folder, RUNS["switch-clean-bf16-0"], "inconclusive")


@case("shape")
def a_slice_of_what_is_all_rounding(folder):
    rounded = Function(lambda x: (x + 900) - 900)
    for side, x, count in (("target", X.bfloat16(), 8), ("golden", X, 9)):
        summed = Function(lambda x, count=count: x.narrow(0, 0, count).sum(0))
        record(folder / side, nn.Sequential(rounded, summed), x)
    return Expected("diverged", "0.1")


@case("number")
def a_number_taken_from_a_tensor(folder):
    in_bfloat16(
        folder, nn.Sequential(Function(lambda x: (x, x.abs().mean().item()))), level="module"
    )
    return NOISE


@case("other_indices")
def arithmetic_on_ignored_ids(folder):
    for seed, side in enumerate(("target", "golden")):
        torch.manual_seed(seed)
        record(folder / side, lambda x: torch.randint_like(x, 100) + 1, torch.arange(64))
    (folder / "rules").write_text("ignore: [{operator: randint_like}]")
    return NOISE


@case("checksum")
def an_update_with_other_bits(folder):
    weight = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [8], "md5": "00000001"}
    for side, checksum in (("target", "00000002"), ("golden", "00000003")):
        update = dumps.call([weight, weight], weight | {"md5": checksum})
        dumps.write_dump(folder / side, {"Tensor.add_.0.forward": update})
        parents = json.dumps({"Tensor.add_.0.forward": "optimizer"})
        (folder / side / "step0" / "rank0" / "construct.json").write_text(parents)
    return Expected("diverged", "")


@case("stored_gradient")
def a_gradient_changed_after_its_operator(folder):
    return of_run(folder, planted("llama", "weight_gradient_pruned", "model.layers.1.mlp.up_proj"))


@case("same_value")
def a_wrong_value_that_is_handed_on(folder):
    return of_run(folder, RUNS["bert-adam_eps-adamw-0_1_2-bf16-0"])


@case("cast")
def a_weight_that_is_slightly_wrong(folder):
    wrong = linear()
    wrong.weight.data *= 1 + 0.0065 * torch.randn(64, 64)
    record(folder / "target", wrong.bfloat16(), X.bfloat16())
    record(folder / "golden", linear())
    return Expected("diverged", "0")


@case("drift")
def weights_that_part_together(folder):
    return of_run(folder, RUNS["llama-clean-sgd-0_1_2-bf16-0"])


@case("bias_drift")
def a_bias_whose_gradient_is_rounding(folder):
    return of_run(folder, RUNS["conv-clean-adamw-0_1_2-scaled-0"])


@case("update")
def adams_step_under_another_attention_kernel(folder):
    return of_run(folder, RUNS["gpt2-sdpa-adamw-0_1_2-fp32-0"])


@case("buffer")
def running_statistics(folder):
    for side in ("target", "golden"):
        model = nn.Sequential(linear(), nn.BatchNorm1d(64))
        narrowed = torch.autocast("cpu", enabled=side == "target")
        with Probe(model, folder / side) as probe, probe.step(), narrowed:
            model(X), model(X)
    return NOISE


@case("saved_in_16_bits")
def a_checkpoint_that_was_widened_again(folder):
    torch.save({"weight": X.bfloat16().float()}, folder / "target.pt")
    torch.save({"weight": X}, folder / "golden.pt")
    return NOISE


@case("unordered")
def plain_files_from_a_deep_model(folder):
    for side, error in (("target", 3), ("golden", 0)):
        (folder / side).mkdir()
        noisy = X + error * 2.0**-11 * X.flip(0)
        np.save(folder / side / "logits.npy", noisy.half().numpy())
    return NOISE


@case("baseline")
def a_fault_within_the_usual_bound(folder):
    noise = Spoiling("addmm", lambda y: aten.add(y, aten.flip(y, [0]), alpha=0.008))
    record(folder / "target", linear().bfloat16(), X.bfloat16(), noise)
    record(folder / "baseline", linear().bfloat16(), X.bfloat16())
    record(folder / "golden", linear())
    return Expected("diverged", "0")


@case("rules_file")
def a_tolerance_of_the_users(folder):
    in_bfloat16(folder, torch.square)
    (folder / "rules").write_text("tolerances: [{operator: square, tolerance: 0.01%}]")
    return Expected("diverged", "0")


def isolated_in_bfloat16(folder, golden, run=lambda model, x: model(x), kernels=None, **options):
    target = copy.deepcopy(golden).bfloat16()
    with Probe(golden, folder / "golden", tensors=True, **options) as probe, probe.step():
        run(golden, X)
    options |= {"reference": folder / "golden", "isolate": True, "tensors": True}
    with (
        kernels or nullcontext(),
        Probe(target, folder / "target", **options) as probe,
        probe.step(),
    ):
        run(target, X.bfloat16())


@case("isolated")
def a_fault_of_under_a_percent_in_an_isolated_layer(folder):
    noise = Spoiling("addmm", lambda y: aten.add(y, aten.flip(y, [0]), alpha=0.008))
    isolated_in_bfloat16(folder, nn.Sequential(linear()), kernels=noise)
    return Expected("diverged", "0")


@case("unseen_code")
def attention_with_large_scores_between_isolated_layers(folder):
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.key, self.out = linear(), linear(), linear()
            self.key.bias.data = 40 * X[0]

        def forward(self, x):
            return self.out((self.query(x) @ self.key(x.flip(1)).T / 8).softmax(-1) @ x)

    isolated_in_bfloat16(folder, nn.Sequential(Attention()), level="module")
    return NOISE


@case("running_sum")
def a_bias_gradient_that_is_summed_in_16_bits(folder):
    def run(model, x):
        (model(x.repeat(8, 1)).float() * X[0]).sum().backward()

    def in_turn(gradients):
        total = terms = X[0].bfloat16()
        for _ in range(127):
            total = aten.add(total, terms)
        return *gradients[:2], total

    kernels = Spoiling("native_layer_norm_backward", in_turn)
    isolated_in_bfloat16(folder, nn.Sequential(nn.LayerNorm(64)), run, kernels)
    return NOISE


@case("quantized")
def a_scale_that_is_off_by_about_a_step(folder):
    layer = linear()
    layer.weight.data *= 1.0075
    quantized = torch.ao.quantization.quantize_dynamic(nn.Sequential(layer), {nn.Linear})
    record(folder / "target", quantized[0], tensors=True)
    record(folder / "golden", linear(), tensors=True)
    return Expected("diverged", "0")


def answer(folder):
    paths = {path.stem: path for path in folder.iterdir()}
    result = probeboard.compare(**paths)
    return Expected(result.verdict, result.suspects[0].module if result.suspects else None)


@pytest.mark.parametrize("rule", bounds.RULES, ids=lambda rule: rule.name)
def test_a_case_needs_the_rule(rule, tmp_path, monkeypatch):
    expected = CASES[rule.name](tmp_path)
    assert answer(tmp_path) == expected
    monkeypatch.setattr(bounds, "RULES", [other for other in bounds.RULES if other is not rule])
    assert answer(tmp_path) != expected
