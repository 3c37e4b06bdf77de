"""The references for torch_npu's fused operators, against torch's own functions and autograd."""

from functools import partial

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
    rotate = run("rotary_mul", torch.eye(8, dtype=x.dtype), 0, 1, mode)
    assert_close(run("rotary_mul", x, angles.cos(), angles.sin(), "", rotate), result)
    backward = run("rotary_mul_backward", grad, x, angles.cos(), angles.sin(), mode)
    assert_close(backward, torch.autograd.grad(result, x, grad)[0])


def test_swiglu():
    x, grad = leaves((3, 8), (3, 4))
    expected = F.silu(x[:, :4]) * x[:, 4:]
    assert_close(run("swiglu", x, -1), expected)
    assert_close(run("swiglu_backward", grad, x, -1), torch.autograd.grad(expected, x, grad)[0])


@pytest.mark.parametrize(
    ("name", "function"), [("fast_gelu", lambda x: F.silu(1.702 * x) / 1.702), ("mish", F.mish)]
)
def test_activations(name, function):
    x, grad = leaves((3, 8), (3, 8))
    assert_close(run(name, x), function(x))
    assert_close(run(f"{name}_backward", grad, x), torch.autograd.grad(function(x), x, grad)[0])


def test_norms():
    x, weight, bias = leaves((2, 6, 6), (6,), (6,))
    normal, *moments = torch.native_group_norm(x, weight, bias, 2, 6, 6, 3, 0.1)
    assert_close(run("group_norm_silu", x, weight, bias, 3, 0.1), (F.silu(normal), *moments))
    expected = torch.native_layer_norm(x, [6], weight, bias, 0.1)[0]
    assert_close(run("layer_norm_eval", x, [6], weight, bias, 0.1), expected)


def test_masked_softmax():
    x, grad = leaves((2, 4, 4), (2, 4, 4))
    mask = torch.ones(4, 4).triu(1).bool()
    expected = (x * 0.5 + (~mask).log()).softmax(-1)
    assert_close(run("scaled_masked_softmax", x, mask, 0.5), expected)
    backward = run("scaled_masked_softmax_backward", grad, expected, mask, 0.5, False)
    assert_close(backward, torch.autograd.grad(expected, x, grad)[0])


@pytest.mark.parametrize("first", [True, False])
def test_confusion_transpose(first):
    x, order, shape = *leaves((2, 3, 4) if first else (6, 4)), [1, 2, 0], [4, 2, 3]
    expected = x.permute(order).reshape(shape) if first else x.view(shape).permute(order)
    assert_close(run("confusion_transpose", x, order, shape, first), expected)
    assert_close(run("confusion_transpose_backward", expected, order, x.shape, not first), x)


@pytest.mark.parametrize(
    "shapes", [((3,), (3,)), ((3,), (2, 3, 4)), ((2, 4, 3), (3,)), ((2, 1, 4, 3), (5, 3, 2))]
)
def test_matmul_backward(shapes):
    left, right = leaves(*shapes)
    grad = torch.randn_like(left @ right)
    found = FORMULAS["aten.matmul_backward"](dict(enumerate((grad, left, right, [True, True]))))
    assert_close(found, torch.autograd.grad(left @ right, (left, right), grad))


def test_linear():
    x, weight, bias, grad = leaves((3, 4), (5, 4), (5,), (3, 5))
    expected = x @ weight.T + bias
    assert_close(run("linear", x, weight, bias), expected)
    gradients = torch.autograd.grad(expected, (x, weight), grad)
    assert_close(run("linear_backward", grad, x, weight), gradients)


@pytest.mark.parametrize("decay", [None, 0.125])
def test_adam(decay):
    weight, *gradients = leaves((8,), (8,), (8,))
    state = {"var": weight.detach().clone(), "m": torch.zeros(8), "v": torch.zeros(8)}
    state |= {"lr": 0.25, "beta1": 0.5, "beta2": 0.75, "epsilon": 0, "weight_decay": decay}
    state |= dict.fromkeys(("use_nesterov", "amsgrad", "maximize"), False)
    optimizer = torch.optim.AdamW([weight], 0.25, (0.5, 0.75), 0, decay or 0)
    for step, gradient in enumerate(gradients, 0 if decay else 1):
        weight.grad = gradient.detach()
        state |= {"grad": weight.grad, "beta1_power": 0.5**step, "beta2_power": 0.75**step}
        FORMULAS["npu.npu_apply_adam_w" if decay else "npu.npu_apply_adam"](state)
        optimizer.step()
    assert_close(state["var"], weight, rtol=1e-6, atol=1e-6)


LAYOUTS = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.transpose(1, 2),
    "BSH": lambda x: x.transpose(1, 2).flatten(2),
    "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
    "TND": lambda x: x.transpose(1, 2).flatten(0, 1),
}


@pytest.mark.parametrize(("version", "sparse_mode"), [("", 0), ("", 2), ("_v2", 4), ("_v3", 3)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_fused_attention(layout, version, sparse_mode):
    *inputs, grad = leaves((2, 4, 5, 8), (2, 2, 5, 8), (2, 2, 5, 8), (2, 4, 5, 8))
    expected = F.scaled_dot_product_attention(*inputs, is_causal=True, scale=0.3, enable_gqa=True)
    lay_out, ends = LAYOUTS[layout], torch.tensor([5, 10]) if version == "_v3" else (5, 10)
    arguments = {
        **dict(zip(("query", "key", "value"), map(lay_out, inputs), strict=True)),
        "head_num": 4,
        "input_layout": layout,
        "atten_mask": torch.ones(5, 5).triu(1).bool(),
        "sparse_mode": sparse_mode,
        **dict.fromkeys(("actual_seq_qlen", "actual_seq_kvlen"), ends),
        **({"next_tokens": 0} if version == "_v2" else {}),
    }
    result = FORMULAS[f"npu.npu_fusion_attention{version}"]({**arguments, "scale": 0.3})
    assert_close(result, lay_out(expected))
    arguments |= {"scale_value": 0.3, "dy": lay_out(grad)}
    gradients = tuple(map(lay_out, torch.autograd.grad(expected, inputs, grad)))
    assert_close(FORMULAS[f"npu.npu_fusion_attention_grad{version}"](arguments), gradients)


def swiglu(factor, x, dim=-1):
    return F.silu(x[:, :8]) * x[:, 8:] * factor


def sort_into(factor, x, dim=-1, descending=False, *, out):
    return out.copy_(x.sort().values * factor)


def gating(factor, x, finished=None, k=1):
    """It breaks ties from the far end. Its fault is to choose the next expert."""
    shares, experts = x.float().flip(-1).softmax(-1).topk(k)
    rows = torch.arange(len(x) * k).view(k, -1).T
    return shares.to(x.dtype), (15 - experts + (factor != 1)).int(), rows.int()


def adam_w(factor, power1, power2, lr, decay, beta1, beta2, eps, grad, *_, var, m, v):
    power1, power2, beta1, beta2 = torch.tensor([power1, power2, beta1, beta2])
    m.lerp_(grad, 1 - beta1)
    v.lerp_(grad * grad, 1 - beta2)
    step = m / (1 - power1 * beta1) / ((v / (1 - power2 * beta2)).sqrt() + eps)
    return var.mul_(1 - lr * decay).sub_(lr * factor * step), m, v


ADAM_W = (
    "npu_apply_adam_w.out(Scalar beta1_power, Scalar beta2_power, Scalar lr, Scalar weight_decay, "
    "Scalar beta1, Scalar beta2, Scalar epsilon, Tensor grad, Tensor? max_grad_norm, "
    "bool? amsgrad, bool? maximize, *, Tensor(a!) var, Tensor(b!) m, Tensor(c!) v) "
    "-> (Tensor(a!), Tensor(b!), Tensor(c!))"
)
KERNELS = {
    "npu_swiglu(Tensor input, int dim=-1) -> Tensor": (swiglu, lambda op, x: op(x)),
    "npu_sort_v2.out(Tensor self, int dim=-1, bool descending=False, *, Tensor(a!) out) "
    "-> Tensor(a!)": (sort_into, lambda op, x: op(x, out=torch.empty_like(x))),
    "npu_moe_gating_top_k_softmax(Tensor x, Tensor? finished=None, int k=1) "
    "-> (Tensor, Tensor, Tensor)": (gating, lambda op, x: op(x.round(), None, 3)),
    ADAM_W: (
        adam_w,
        lambda op, x: op(
            *(0.9, 0.999, 0.01, 0.1, 0.9, 0.999, 1e-8, x.float(), None, False, False),
            var=x.float().flip(0),
            m=x.float().flip(1),
            v=x.float() ** 2 / 1000,
        ),
    ),
}


@pytest.mark.parametrize("factor", [1, 1.03])
@pytest.mark.parametrize("schema", KERNELS, ids=lambda schema: schema.partition("(")[0])
def test_they_are_found_by_the_dispatchers_name(tmp_path, schema, factor):
    (kernel, call), overload = KERNELS[schema], schema.partition("(")[0]
    name, x = overload.partition(".")[0], leaves((8, 16))[0].detach().bfloat16()
    with torch.library._scoped_library("npu", "FRAGMENT") as library:
        library.define(schema)
        library.impl(overload, partial(kernel, factor), "CPU")
        result = checked(tmp_path, lambda: call(getattr(torch.ops.npu, name), x))
    assert (named(result), result["calls"]["unchecked"]) == ([f"npu.{name}"] * (factor != 1), 0)
