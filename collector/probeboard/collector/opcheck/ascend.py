"""References for torch_npu's common fused operators, written from their documentation."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from probeboard.collector.opcheck.attention import Attention, outside_band
from probeboard.collector.opcheck.case import UncheckableError
from probeboard.collector.opcheck.operators import Arguments
from probeboard.core.opcheck.records import Excuse

_UNLIMITED = 2**31 - 1
_UNSUPPORTED = ("pse", "padding_mask", "prefix", "sink")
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


def _rotary(x: Tensor, cos: Tensor, sin: Tensor, mode: str = "half") -> Tensor:
    return x * cos + _quarter_turn(x, mode) * sin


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
            torch.tensor([0, *arguments[name]]).diff().tolist()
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
    before, after = (arguments.get(name, _UNLIMITED) for name in ("pre_tockens", "next_tockens"))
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


FORMULAS = {
    "npu.npu_rms_norm": _in_order(_rms_norm),
    "npu.npu_add_rms_norm": _in_order(_add_rms_norm),
    "npu.npu_rms_norm_backward": _in_order(_rms_norm_backward),
    "npu.npu_rotary_mul": _in_order(_rotary),
    "npu.npu_rotary_mul_backward": _in_order(_rotary_backward),
    "npu.npu_swiglu": _in_order(_swiglu),
    "npu.npu_swiglu_backward": _in_order(_swiglu_backward),
    "npu.npu_fusion_attention": _attention,
    "npu.npu_fusion_attention_grad": _attention_backward,
}
