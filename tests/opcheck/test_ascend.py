"""The references for torch_npu's fused operators, against torch's own functions and autograd."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from probeboard.collector.opcheck.ascend import FORMULAS
from tests.support.kernels import checked, named


def leaves(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def run(name, *args):
    return FORMULAS[f"npu.npu_{name}"](dict(enumerate(args)))


def test_rms_norm():
    x, gamma, grad = leaves((2, 3, 8), (8,), (2, 3, 8))
    expected = F.rms_norm(x, (8,), gamma, 0.01)
    result, inverse = run("rms_norm", x, gamma, 0.01)
    assert_close(result, expected)
    assert_close(run("add_rms_norm", x / 4, x * 0.75, gamma, 0.01), (expected, inverse, x))
    gradients = torch.autograd.grad(expected, (x, gamma), grad)
    assert_close(run("rms_norm_backward", grad, x, gamma, inverse), gradients)


@pytest.mark.parametrize("mode", ["half", "interleave"])
def test_rotary(mode):
    real, imaginary, angle, grad = leaves((2, 4), (2, 4), (4,), (2, 8))

    def joined(first, second):
        return torch.stack([first, second], -2 if mode == "half" else -1).flatten(-2)

    turned = torch.complex(real, imaginary) * torch.polar(torch.ones_like(angle), angle)
    x, angles = joined(real, imaginary), joined(angle, angle)
    result = run("rotary_mul", x, angles.cos(), angles.sin(), mode)
    assert_close(result, joined(turned.real, turned.imag))
    backward = run("rotary_mul_backward", grad, x, angles.cos(), angles.sin(), mode)
    assert_close(backward, torch.autograd.grad(result, x, grad)[0])


def test_swiglu():
    x, grad = leaves((3, 8), (3, 4))
    expected = F.silu(x[:, :4]) * x[:, 4:]
    assert_close(run("swiglu", x, -1), expected)
    assert_close(run("swiglu_backward", grad, x, -1), torch.autograd.grad(expected, x, grad)[0])


LAYOUTS = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.transpose(1, 2).flatten(2),
    "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
    "TND": lambda x: x.transpose(1, 2).flatten(0, 1),
}


@pytest.mark.parametrize("sparse_mode", [0, 2, 3])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_fused_attention(layout, sparse_mode):
    *inputs, grad = leaves((2, 4, 5, 8), (2, 2, 5, 8), (2, 2, 5, 8), (2, 4, 5, 8))
    expected = F.scaled_dot_product_attention(*inputs, is_causal=True, scale=0.3, enable_gqa=True)
    lay_out = LAYOUTS[layout]
    arguments = {
        **dict(zip(("query", "key", "value"), map(lay_out, inputs), strict=True)),
        "head_num": 4,
        "input_layout": layout,
        "atten_mask": torch.ones(5, 5).triu(1).bool(),
        "sparse_mode": sparse_mode,
        **dict.fromkeys(("actual_seq_qlen", "actual_seq_kvlen"), (5, 10)),
    }
    result = FORMULAS["npu.npu_fusion_attention"]({**arguments, "scale": 0.3})
    assert_close(result, lay_out(expected))
    arguments |= {"scale_value": 0.3, "dy": lay_out(grad)}
    gradients = tuple(map(lay_out, torch.autograd.grad(expected, inputs, grad)))
    assert_close(FORMULAS["npu.npu_fusion_attention_grad"](arguments), gradients)


@pytest.mark.parametrize(("factor", "suspects"), [(1, []), (1.03, ["npu.npu_swiglu"])])
def test_they_are_found_by_the_dispatchers_name(tmp_path, factor, suspects):
    x = torch.randn(8, 16, dtype=torch.bfloat16)
    with torch.library._scoped_library("npu", "FRAGMENT") as library:
        library.define("npu_swiglu(Tensor input, int dim=-1) -> Tensor")
        library.impl("npu_swiglu", lambda x, dim=-1: F.silu(x[:, :8]) * x[:, 8:] * factor, "CPU")
        result = checked(tmp_path, lambda: torch.ops.npu.npu_swiglu(x))
    assert (named(result), result["calls"]["unchecked"]) == (suspects, 0)
