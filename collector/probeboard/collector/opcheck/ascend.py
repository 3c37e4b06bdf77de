"""References for torch_npu's common fused operators, written from their documentation."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from probeboard.collector.opcheck.attention import Attention, outside_band
from probeboard.collector.opcheck.case import UncheckableError
from probeboard.collector.opcheck.operators import Arguments
from probeboard.core.opcheck.records import Excuse

_UNLIMITED = 2**31 - 1
_VERSIONS = ("", "_v2", "_v3")  # of fused attention
_UNSUPPORTED = ("pse", "padding_mask", "prefix", "sink", "query_rope", "key_rope")
_MASKED_SCORE, _FAST_GELU_SLOPE = -10000, 1.702
# `sparse_mode`: which keys are hidden.
_MASKED_BAND, _MASK, _CAUSAL_FROM_START, _CAUSAL_FROM_END, _BAND_FROM_END = range(5)
# By layout: the order of axes that gives (batch, head, position, feature), once H is split.
_AXES = {"BNSD": (0, 1, 2, 3), "BSND": (0, 2, 1, 3), "BSH": (0, 2, 1, 3), "SBH": (1, 2, 0, 3)}


def _rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    inverse = ((x * x).mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return x * inverse * gamma, inverse


def _add_rms_norm(x: Tensor, other: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    total = x + other
    return (*_rms_norm(total, *rest), total)


def _rms_norm_backward(
    grad: Tensor, x: Tensor, gamma: Tensor, inverse: Tensor
) -> tuple[Tensor, ...]:
    normal, weighted = x * inverse, grad * gamma
    along = (weighted * normal).mean(tuple(range(-gamma.dim(), 0)), keepdim=True)
    return (weighted - normal * along) * inverse, (grad * normal).sum_to_size(gamma.shape)


def _quarter_turn(x: Tensor, mode: str) -> Tensor:
    if mode == "half":
        first, second = x.chunk(2, -1)
        return torch.cat([-second, first], -1)
    if mode == "interleave":
        return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    raise UncheckableError(Excuse.NO_REFERENCE, f"rotary_mode={mode}")


def _rotary(
    x: Tensor, cos: Tensor, sin: Tensor, mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    return x * cos + (_quarter_turn(x, mode) if rotate is None else x @ rotate) * sin


def _rotary_backward(grad: Tensor, x: Tensor, cos: Tensor, sin: Tensor, mode: str = "half") -> Any:
    """Only the input's gradient: the kernel skips the other two unless they are needed."""
    return grad * cos - _quarter_turn(grad * sin, mode)


def _swiglu(x: Tensor, dim: int = -1) -> Tensor:
    gate, up = x.chunk(2, dim)
    return gate * gate.sigmoid() * up


def _swiglu_backward(grad: Tensor, x: Tensor, dim: int = -1) -> Tensor:
    gate, up = x.chunk(2, dim)
    share = gate.sigmoid()
    return torch.cat([grad * up * share * (1 + gate * (1 - share)), grad * gate * share], dim)


def _fast_gelu(x: Tensor) -> Tensor:
    return x * (_FAST_GELU_SLOPE * x).sigmoid()


def _fast_gelu_backward(grad: Tensor, x: Tensor) -> Tensor:
    share = (_FAST_GELU_SLOPE * x).sigmoid()
    return grad * share * (1 + _FAST_GELU_SLOPE * x * (1 - share))


def _mish(x: Tensor) -> Tensor:
    return x * F.softplus(x).tanh()


def _mish_backward(grad: Tensor, x: Tensor) -> Tensor:
    gate = F.softplus(x).tanh()
    return grad * (gate + x * x.sigmoid() * (1 - gate * gate))


def _group_norm_silu(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: float = 1e-5
) -> tuple[Tensor, ...]:
    variance, mean = torch.var_mean(x.reshape(len(x), groups, -1), -1, correction=0)
    return F.silu(F.group_norm(x, groups, weight, bias, eps)), mean, (variance + eps).rsqrt()


def _masked_softmax(x: Tensor, mask: Tensor, scale: float = 1, is_causal: bool = False) -> Tensor:
    return _masked(x * scale, mask, _MASKED_SCORE, is_causal).softmax(-1)


def _masked_softmax_backward(
    grad: Tensor, y: Tensor, mask: Tensor, scale: float, is_causal: bool
) -> Tensor:
    return _masked((grad - (grad * y).sum(-1, keepdim=True)) * y * scale, mask, 0, is_causal)


def _masked(x: Tensor, mask: Tensor, value: float, is_causal: bool) -> Tensor:
    if is_causal:  # Ascend documents it as unfinished
        raise UncheckableError(Excuse.NO_REFERENCE, "fixed_triu_mask")
    return x.masked_fill(mask.bool(), value)


def _gating(x: Tensor, finished: Tensor | None = None, k: int = 1) -> tuple[Tensor, ...]:
    if finished is not None and finished.any():
        raise UncheckableError(Excuse.NO_REFERENCE, "finished")
    shares, experts = x.softmax(-1).topk(k)
    rows = torch.arange(experts.numel()).view(k, -1).T.reshape(experts.shape)
    return shares, experts.int(), rows.int()


def _sort(x: Tensor, dim: int = -1, descending: bool = False) -> Tensor:
    return x.sort(dim, descending).values


def _transpose(x: Tensor, order: list[int], shape: list[int], transposes_first: bool) -> Tensor:
    return x.permute(order).reshape(shape) if transposes_first else x.reshape(shape).permute(order)


def _transpose_backward(
    grad: Tensor, order: list[int], shape: list[int], transposes_first: bool
) -> Tensor:
    """`shape` is the forward call's input's, and the flag is the opposite of that call's."""
    back = np.argsort(order).tolist()
    shape = shape if transposes_first else [shape[axis] for axis in order]
    return _transpose(grad, back, shape, transposes_first)


def _linear_backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    return grad @ weight, grad.T @ x


def _matmul_backward(grad: Tensor, left: Tensor, right: Tensor, wanted: list[bool]) -> Any:
    a, b = left, right
    if right.dim() == 1:
        b, grad = right[:, None], grad[..., None]
    if left.dim() == 1:
        a, grad = left[None], grad.unsqueeze(-2)
    return (
        (grad @ b.mT).sum_to_size(a.shape).view(left.shape) if wanted[0] else None,
        (a.mT @ grad).sum_to_size(b.shape).view(right.shape) if wanted[1] else None,
    )


def _adam(arguments: Arguments) -> None:
    """As TensorFlow has it: epsilon is added before the second moment's bias is corrected."""
    power1, power2, rate, beta1, beta2, epsilon = _adam_settings(arguments)
    grad = arguments["grad"]
    first, second = _update_moments(arguments, grad, beta1, beta2)
    if arguments["use_nesterov"]:
        first = first * beta1 + grad * (1 - beta1)
    rate *= (1 - power2) ** 0.5 / (1 - power1)
    arguments["var"] -= rate * first / (second.sqrt() + epsilon)


def _adam_w(arguments: Arguments) -> None:
    """It is given the powers of the step before."""
    power1, power2, rate, beta1, beta2, epsilon = _adam_settings(arguments)
    grad = -arguments["grad"] if arguments["maximize"] else arguments["grad"]
    first, second = _update_moments(arguments, grad, beta1, beta2)
    if arguments["amsgrad"]:
        second = second.maximum(arguments["max_grad_norm"])
    first, second = first / (1 - _single(power1 * beta1)), second / (1 - _single(power2 * beta2))
    arguments["var"] *= 1 - rate * arguments["weight_decay"]
    arguments["var"] -= rate * first / (second.sqrt() + epsilon)


def _adam_settings(arguments: Arguments) -> list[float]:
    names = ("beta1_power", "beta2_power", "lr", "beta1", "beta2", "epsilon")
    return [_single(arguments[name]) for name in names]


def _single(number: float) -> float:
    """The card gets it in float32, and 1 - 0.999 magnifies that rounding a thousandfold."""
    return float(np.float32(number))


def _update_moments(
    arguments: Arguments, grad: Tensor, beta1: float, beta2: float
) -> tuple[Tensor, Tensor]:
    first = arguments["m"].mul_(beta1).add_(grad * (1 - beta1))
    return first, arguments["v"].mul_(beta2).add_(grad * grad * (1 - beta2))


def _attention(arguments: Arguments) -> Tensor:
    return _attend(arguments, lambda attention, _: (attention.forward(),))[0]


def _attention_backward(arguments: Arguments) -> tuple[Tensor, ...]:
    return _attend(arguments, Attention.backward)


def _attend(arguments: Arguments, compute: Callable[..., Any]) -> tuple[Tensor, ...]:
    if arguments.get("keep_prob", 1) != 1:
        raise UncheckableError(Excuse.RANDOM)
    for name in _UNSUPPORTED:
        if arguments.get(name) is not None:
            raise UncheckableError(Excuse.NO_REFERENCE, name)
    layout, scale = arguments["input_layout"], arguments.get("scale", arguments.get("scale_value"))
    parts = []
    for query, key, value, gradient in _sequences(arguments):
        hidden = _hidden(arguments, query.shape[2], key.shape[2])
        attention = Attention(query, key, value, 1.0 if scale is None else scale, None, hidden)
        parts.append([_laid_out(result, layout) for result in compute(attention, gradient)])
    return tuple(torch.cat(column) for column in zip(*parts))


def _sequences(arguments: Arguments) -> Iterator[list[Tensor]]:
    """The query, key, value and gradient: of the batch, or of each sequence that TND packs."""
    layout, query = arguments["input_layout"], arguments["query"]
    tensors: list[Any] = [query, arguments["key"], arguments["value"], arguments.get("dy", query)]
    if layout == "TND":
        of_queries, of_keys = (
            torch.tensor([0, *map(int, arguments[name])]).diff().tolist()
            for name in ("actual_seq_qlen", "actual_seq_kvlen")
        )
        pieces = map(torch.split, tensors, (of_queries, of_keys, of_keys, of_queries))
        for sequence in zip(*pieces):
            yield [x.transpose(0, 1)[None] for x in sequence]
        return
    if layout.endswith("H"):
        heads = arguments["head_num"]
        shared = tensors[1].shape[-1] * heads // query.shape[-1]
        tensors = [
            x.unflatten(-1, (n, -1)) for x, n in zip(tensors, (heads, shared, shared, heads))
        ]
    yield [x.permute(_AXES[layout]) for x in tensors]


def _laid_out(result: Tensor, layout: str) -> Tensor:
    if layout == "TND":
        return result[0].transpose(0, 1)
    result = result.permute([_AXES[layout].index(axis) for axis in range(4)])
    return result.flatten(-2) if layout.endswith("H") else result


def _hidden(arguments: Arguments, queries: int, keys: int) -> Tensor | None:
    """A one in the mask hides a key. With no mask, the modes hide nothing."""
    mask, mode = arguments.get("atten_mask"), arguments.get("sparse_mode", _MASKED_BAND)
    word = "tokens" if {"pre_tokens", "next_tokens"} & arguments.keys() else "tockens"  # v2's
    before, after = (arguments.get(f"{side}_{word}", _UNLIMITED) for side in ("pre", "next"))
    if mask is None:
        return None
    if mode in (_MASKED_BAND, _MASK):
        given: Tensor = mask.bool()[..., :queries, :keys]
        return given if mode == _MASK else given | outside_band(queries, keys, before, after)
    shift = keys - queries
    bands = {
        _CAUSAL_FROM_START: (_UNLIMITED, 0),
        _CAUSAL_FROM_END: (_UNLIMITED, shift),
        _BAND_FROM_END: (before - shift, after + shift),
    }
    if mode not in bands:
        raise UncheckableError(Excuse.NO_REFERENCE, f"sparse_mode={mode}")
    return outside_band(queries, keys, *bands[mode])


def _in_order(function: Callable[..., Any]) -> Callable[[Arguments], Any]:
    """These arguments' names differ between releases. Their order does not."""
    return lambda arguments: function(*arguments.values())


FORMULAS: dict[str, Callable[[Arguments], Any]] = {
    "npu.npu_rms_norm": _in_order(_rms_norm),
    "npu.npu_add_rms_norm": _in_order(_add_rms_norm),
    "npu.npu_rms_norm_backward": _in_order(_rms_norm_backward),
    "npu.npu_rotary_mul": _in_order(_rotary),
    "npu.npu_rotary_mul_backward": _in_order(_rotary_backward),
    "npu.npu_swiglu": _in_order(_swiglu),
    "npu.npu_swiglu_backward": _in_order(_swiglu_backward),
    "npu.fast_gelu": _in_order(_fast_gelu),
    "npu.npu_fast_gelu": _in_order(_fast_gelu),
    "npu.npu_fast_gelu_backward": _in_order(_fast_gelu_backward),
    "npu.npu_mish": _in_order(_mish),
    "npu.npu_mish_backward": _in_order(_mish_backward),
    "npu.npu_layer_norm_eval": _in_order(F.layer_norm),
    "npu.npu_group_norm_silu": _in_order(_group_norm_silu),
    "npu.npu_scaled_masked_softmax": _in_order(_masked_softmax),
    "npu.npu_scaled_masked_softmax_backward": _in_order(_masked_softmax_backward),
    "npu.npu_moe_gating_top_k_softmax": _in_order(_gating),
    "npu.npu_sort_v2": _in_order(_sort),
    "npu.npu_confusion_transpose": _in_order(_transpose),
    "npu.npu_confusion_transpose_backward": _in_order(_transpose_backward),
    "npu.npu_linear": _in_order(F.linear),
    "npu.npu_linear_backward": _in_order(_linear_backward),
    "aten.matmul_backward": _in_order(_matmul_backward),
    "npu.npu_apply_adam": _adam,
    "npu.npu_apply_adam_w": _adam_w,
    **{f"npu.npu_fusion_attention{version}": _attention for version in _VERSIONS},
    **{f"npu.npu_fusion_attention_grad{version}": _attention_backward for version in _VERSIONS},
}
