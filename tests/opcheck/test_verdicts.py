"""Sound training passes, and each kind of broken kernel is named."""

import pytest
import torch
import torch.nn.functional as F

from probeboard.collector.opcheck.case import Case
from probeboard.collector.opcheck.judge import judge
from probeboard.collector.opcheck.operators import operator_of
from probeboard.collector.opcheck.references import reference_for
from tests.support.kernels import (
    Broken,
    checked,
    checks_in,
    group,
    named,
    narrow_product,
    one_element,
    replaced_kernel,
    scaled,
    training,
)

FP32, BF16, FP16 = torch.float32, torch.bfloat16, torch.float16


@pytest.mark.parametrize("dtype", [FP32, BF16, FP16])
@pytest.mark.parametrize("model", ["transformer", "conv", "switch"])
def test_healthy_training_has_no_failure(tmp_path, model, dtype):
    result = checked(tmp_path, training(model, dtype))
    assert (result["verdict"], result["warnings"]) == ("clean", [])
    assert result["calls"]["passed"] > 100
    assert {check.excuse for check in checks_in(tmp_path)} <= {None, "random"}


def test_autocast_has_no_failure(tmp_path):
    assert checked(tmp_path, training(dtype=BF16, autocast=True))["verdict"] == "clean"


@pytest.mark.parametrize(
    ("dtype", "operator", "spoil", "phase", "module"),
    [
        (FP32, "aten.addmm", scaled(1.001), "forward", "block.self_attn"),
        (FP32, "aten.gelu", scaled(0.999), "forward", "block"),
        (FP32, "aten.native_layer_norm_backward", scaled(1.001), "backward", "block.norm2"),
        (FP32, "aten.embedding", one_element, "forward", "embed"),
        (BF16, "aten.native_layer_norm", scaled(1.03), "forward", "block.norm1"),
        (BF16, "aten.native_layer_norm_backward", scaled(0.97, 1), "backward", "block.norm2"),
        (BF16, "aten.nll_loss_forward", scaled(1.03), "forward", ""),
        (BF16, "aten._log_softmax_backward_data", scaled(1.03), "backward", ""),
        (BF16, "aten.mm", one_element, "forward", "block.self_attn"),
        (BF16, "aten.mm", narrow_product, "forward", "block.self_attn"),
        (FP16, "aten.mm", narrow_product, "forward", "block.self_attn"),
        (FP16, "aten.gelu_backward", scaled(float("nan")), "backward", "block"),
        (
            BF16,
            "aten._scaled_dot_product_flash_attention_for_cpu_backward",
            scaled(1.03, 1),
            "backward",
            "block.self_attn",
        ),
    ],
)
def test_a_broken_kernel_is_named_alone(tmp_path, dtype, operator, spoil, phase, module):
    result = checked(tmp_path, training(dtype=dtype), Broken(operator, spoil))
    assert (result["verdict"], named(result)) == ("failed", [operator])
    suspect = result["suspects"][0]
    assert (suspect["phase"], suspect["module"], suspect["step"]) == (phase, module, 0)
    assert suspect["source"]["file"] == "kernels.py"


@pytest.mark.filterwarnings("ignore:.*Overriding a previously registered kernel", "ignore:Warning")
def test_the_cpus_own_error_excuses_only_another_device(tmp_path):
    def silu(x):
        return x * x.sigmoid() * (1 if x.dtype == torch.float64 else 1.001)

    x = torch.randn(100)
    with replaced_kernel("silu", silu):
        assert named(checked(tmp_path, lambda: F.silu(x))) == ["aten.silu"]
        case = Case(operator_of(torch.ops.aten.silu.default), {"self": x}, {"0": F.silu(x)}, "npu")
        assert judge(case, lambda operator: reference_for(operator, {})).status == "passed"


def test_msprobes_holes_are_mended(tmp_path):
    torch.manual_seed(0)
    small, left, right = torch.rand(64) * 1e-3, torch.randn(4, 200_000), torch.randn(200_000, 4)
    result = checked(
        tmp_path, lambda: (small.sin(), left @ right, left.norm()), Broken("aten.sin", scaled(0.99))
    )
    assert named(result) == ["aten.sin"]
    assert group(result, "aten.sin")["msprobe_failed"] == 0
    assert group(result, "aten.mm")["msprobe_failed"] == 1


def test_sums_that_torch_keeps_narrow_pass(tmp_path):
    torch.manual_seed(0)
    embed, norm = torch.nn.Embedding(2, 16, dtype=BF16), torch.nn.LayerNorm(16, dtype=BF16)
    tokens, noise = torch.randint(2, (600,)), torch.randn(600, 16, dtype=BF16)
    result = checked(tmp_path, lambda: norm(embed(tokens) + noise).exp().mean().backward())
    assert result["verdict"] == "clean"


def test_gradients_that_cancel_across_the_batch_pass(tmp_path):
    torch.manual_seed(0)
    layers = (torch.nn.Conv2d(4, 8, 3, dilation=2), torch.nn.AdaptiveAvgPool2d(1))
    model = torch.nn.Sequential(*layers, torch.nn.BatchNorm2d(8)).to(BF16)
    images, weights = torch.rand(16, 4, 24, 24, dtype=BF16), torch.randn(16, 8, 1, 1, dtype=BF16)
    assert checked(tmp_path, lambda: model(images).backward(weights))["verdict"] == "clean"


def test_truncating_in_place_of_rounding_fails(tmp_path):
    def truncate(_, x):
        return (x.view(torch.int32) & -65536).view(FP32).to(BF16)

    x = torch.randn(100)
    assert named(checked(tmp_path, x.bfloat16, Broken("aten._to_copy", truncate))) == [
        "aten._to_copy"
    ]


def test_overflow_and_masks_are_not_the_kernels_fault(tmp_path):
    large, scores = torch.full((8, 8), 300.0, dtype=FP16), torch.randn(8, 8)
    hidden = torch.ones(8, 8, dtype=torch.bool).triu(1)

    def work():
        (large @ large).softmax(-1)
        scores.masked_fill(hidden, -torch.inf).softmax(-1)
        (scores + hidden * torch.finfo(FP32).min).log_softmax(-1)

    assert checked(tmp_path, work)["verdict"] == "clean"
    assert named(checked(tmp_path, work, Broken("aten.add", one_masked_out))) == ["aten.add"]


def one_masked_out(result, *_):
    result[0, 0] += 0.01
    return result


def test_float64_on_the_cpu_proves_nothing(tmp_path):
    result = checked(tmp_path, training(dtype=torch.float64))
    assert result["verdict"] == "inconclusive"
    assert group(result, "aten.mm")["worst"][0]["reason"]["code"] == "op_same_kernel"
