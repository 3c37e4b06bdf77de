"""Each fault spoils one module in place. Names and classes stay, so they give nothing away."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


class Place(NamedTuple):
    module: Any
    model: nn.Module
    optimizer: Any


Fault = Callable[[Place], None]


def setting(**values: object) -> Fault:
    return lambda place: vars(place.module).update(values)


def method(name: str, replacement: Callable[..., Any]) -> Fault:
    return lambda place: setattr(place.module, name, partial(replacement, place.module))


def forward(replacement: Callable[..., Any]) -> Fault:
    return method("forward", replacement)


def _original(module: Any, *args: Any, **kwargs: Any) -> Any:
    return type(module).forward(module, *args, **kwargs)


def output(change: Callable[[Tensor], Tensor]) -> Fault:
    return forward(lambda module, *args, **kwargs: change(_original(module, *args, **kwargs)))


def within(context: Callable[[Any], Any]) -> Fault:
    def run(module: Any, *args: Any, **kwargs: Any) -> Any:
        with context(module):
            return _original(module, *args, **kwargs)

    return forward(run)


def helper(name: str, replacement: Callable[..., Any]) -> Fault:
    """Stand in for a function of the module's own source file, in this module alone."""
    return within(
        lambda module: mock.patch.object(sys.modules[type(module).__module__], name, replacement)
    )


def keyword(**values: object) -> Fault:
    return forward(lambda module, *args, **kwargs: _original(module, *args, **kwargs | values))


def weight(change: Callable[[Tensor], Tensor], name: str = "weight") -> Fault:
    def plant(place: Place) -> None:
        values = getattr(place.module, name).data
        values.copy_(change(values.clone()))

    return plant


def weight_of(path: str) -> Fault:
    return lambda place: place.module.weight.data.copy_(place.model.get_submodule(path).weight.data)


class _WrongKernel(TorchDispatchMode):
    """Spoils a result below the level at which any tool records, as a bad kernel would."""

    def __init__(self, names: tuple[str, ...], change: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.names, self.change = names, change

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func.overloadpacket.__name__ in self.names:
            self.names = ()
            first = result[0] if isinstance(result, tuple) else result
            aten.copy_(first, self.change(first))
        return result


def kernel(change: Callable[[Tensor], Tensor], *names: str) -> Fault:
    """`change` uses aten operators, which no tool takes for calls of the model."""
    return within(lambda _: _WrongKernel(names or ("mm", "addmm", "convolution"), change))


def last_rows_lost(x: Tensor) -> Tensor:
    return aten.slice_scatter(x, aten.zeros_like(aten.slice(x, 0, -2)), 0, -2)


def last_channel_doubled(x: Tensor) -> Tensor:
    return aten.select_scatter(x, aten.mul(aten.select(x, -1, -1), 2), -1, x.shape[-1] - 1)


def through(dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    return lambda x: aten._to_copy(aten._to_copy(x, dtype=dtype), dtype=x.dtype)


def interleave_rows(x: Tensor) -> Tensor:
    return x.view(4, 2, -1, x.shape[1]).transpose(1, 2).reshape(x.shape)


def rotate_pairs(x: Tensor) -> Tensor:
    return torch.stack((-x[..., 1::2], x[..., ::2]), dim=-1).flatten(-2)


def attention(axis: int = -1, remask: Callable[[Tensor], Tensor] | None = None) -> Fault:
    def attend(_: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **named: Any) -> Any:
        scores = torch.matmul(query, key.transpose(2, 3)) * named["scaling"]
        if mask is not None:
            scores = scores + (remask(mask) if remask else mask)
        weights = F.dropout(F.softmax(scores, dim=axis), p=0.0, training=False)
        return torch.matmul(weights, value).transpose(1, 2).contiguous(), weights

    return helper("eager_attention_forward", attend)


class _WrongGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, function: Any, gradient: Any) -> Any:
        ctx.save_for_backward(x)
        ctx.gradient = gradient
        return function(x)

    @staticmethod
    def backward(ctx: Any, arriving: Tensor) -> Any:
        return ctx.gradient(arriving, *ctx.saved_tensors), None, None


def custom_backward(function: Callable[..., Tensor], gradient: Callable[..., Tensor]) -> Fault:
    return forward(lambda _, x: _WrongGradient.apply(x, function, gradient))


def input_gradient(change: Callable[[Tensor], Tensor]) -> Fault:
    def run(module: Any, x: Tensor) -> Any:
        return _original(module, _WrongGradient.apply(x, torch.clone, lambda g, _: change(g)))

    return forward(run)


def weight_gradient(change: Callable[[Tensor], Tensor]) -> Fault:
    return lambda place: place.module.weight.register_hook(change)


def root_before_epsilon(module: Any, x: Tensor) -> Tensor:
    """Right in forward, but the gradient of an all-zero row is NaN."""
    root = x.float().pow(2).mean(-1, keepdim=True).sqrt()
    scale = torch.rsqrt(root * root + module.variance_epsilon)
    return module.weight * (x.float() * scale).to(x.dtype)


def residual_from_norm(block: Any, x: Tensor, *_: Any, **named: Any) -> Tensor:
    x = x + block.self_attn(hidden_states=block.input_layernorm(x), **named)[0]
    normed = block.post_attention_layernorm(x)
    return normed + block.mlp(normed)


def gate_and_up_swapped(mlp: Any, x: Tensor) -> Tensor:
    gate, up = mlp.gate_proj(x), mlp.up_proj(x)
    return mlp.down_proj(mlp.act_fn(up) * gate)


def unbiased_layer_norm(norm: Any, x: Tensor) -> Tensor:
    scale = torch.rsqrt(x.var(-1, keepdim=True) + norm.eps)
    return (x - x.mean(-1, keepdim=True)) * scale * norm.weight + norm.bias


def unnormalised_router(router: Any, x: Tensor) -> tuple[Tensor, ...]:
    logits = F.linear(x.reshape(-1, router.hidden_dim), router.weight)
    return logits, *torch.topk(F.softmax(logits.float(), dim=-1), router.top_k, dim=-1)


def own_group(**options: float) -> Fault:
    """The optimizer treats this module's parameters with other options."""

    def plant(place: Place) -> None:
        left_out(place)
        place.optimizer.add_param_group({"params": list(place.module.parameters()), **options})

    return plant


def left_out(place: Place) -> None:
    own, (group,) = set(place.module.parameters()), place.optimizer.param_groups
    group["params"] = [parameter for parameter in group["params"] if parameter not in own]


# The rest change how a model is written, and not what it computes.

fused_norm = forward(
    lambda norm, x: F.rms_norm(x, norm.weight.shape, norm.weight, norm.variance_epsilon)
)
minus_infinity_mask = attention(remask=lambda mask: mask.masked_fill(mask < 0, -math.inf))
operands_commuted = forward(lambda mlp, x: mlp.down_proj(mlp.up_proj(x) * F.silu(mlp.gate_proj(x))))
gelu_by_erf = forward(lambda _, x: 0.5 * x * (1 + torch.erf(x * 0.5**0.5)))


def scaled_dot_product(place: Place) -> None:
    place.module.set_attn_implementation("sdpa")


def recomputed(place: Place, reentrant: bool) -> None:
    from torch.utils.checkpoint import checkpoint

    place.module.forward = partial(checkpoint, place.module.forward, use_reentrant=reentrant)
