"""Kinds of fault, and of rewrite, that can be planted in any model with a module for them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.planted import faults as f
from benchmarks.planted.faults import Fault, Place, aten


class Candidate(NamedTuple):
    """A module that ran, and what it took and gave."""

    module: Any
    first_input: Any
    result: Any


class Kind(NamedTuple):
    label: str
    fits: Callable[[Candidate], bool]
    plant: Fault
    phase: str = "forward"


def _named(*endings: str) -> Callable[[Candidate], bool]:
    return lambda one: type(one.module).__name__.endswith(endings)


def _has(name: str, test: Callable[[Candidate], bool]) -> Callable[[Candidate], bool]:
    return lambda one: test(one) and getattr(one.module, name, None) is not None


_linear, _conv = _has("weight", _named("Linear", "Conv1D")), _named("Conv1d", "Conv2d")
_activation = _named("Activation", "GELU", "ReLU", "SiLU", "Tanh", "ReLU6", "ELU", "Mish")
_embedding = _has("num_embeddings", _named("Embedding"))


def _lookup(one: Candidate) -> bool:
    return _embedding(one) and isinstance(one.first_input, Tensor)


def _contraction(one: Candidate) -> bool:
    return _linear(one) or _conv(one)


def _square(one: Candidate) -> bool:
    return _linear(one) and len(set(one.module.weight.shape)) == 1


def _spatial(one: Candidate) -> bool:
    return _conv(one) and one.module.weight.shape[-1] > 1


def _padded(one: Candidate) -> bool:
    return _conv(one) and one.module.padding[0] in (1, 2, 3)


def _norm(one: Candidate) -> bool:
    return "Norm" in type(one.module).__name__ and _is_function(one)


def _layer_norm(one: Candidate) -> bool:
    return type(one.module) is nn.LayerNorm and one.module.bias is not None


def _dropout(one: Candidate) -> bool:
    return type(one.module) is nn.Dropout and not one.module.training


def _attention(one: Candidate) -> bool:
    return isinstance(getattr(one.module, "scaling", None), float)


def _is_function(one: Candidate) -> bool:
    return all(isinstance(x, Tensor) and x.is_floating_point() for x in one[1:])


def _block(one: Candidate) -> bool:
    """One that holds others, and gives what it could take again."""
    holds = any(one.module.children())
    return holds and _is_function(one) and one.first_input.shape == one.result.shape


def _epsilon(place: Place) -> None:
    for name in {"eps", "variance_epsilon", "epsilon"} & set(vars(place.module)):
        setattr(place.module, name, 0.1)


def _around(wiring: Callable[..., Tensor]) -> Fault:
    """`wiring` takes the module as a function of its first input, and that input."""

    def run(module: Any, x: Tensor, *rest: Any, **named: Any) -> Tensor:
        return wiring(lambda x: type(module).forward(module, x, *rest, **named), x)

    return f.forward(run)


def _noise_like(x: Tensor) -> Tensor:
    return torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).to(x.dtype)


def _four_bits(w: Tensor) -> Tensor:
    step = w.abs().max() / 7
    return (w / step).round() * step


def _pruned(w: Tensor) -> Tensor:
    return w * (w.abs() > w.abs().median())


def _saturated(x: Tensor) -> Tensor:
    limit = aten.mul(aten.max(aten.abs(x)), 0.4)
    return aten.minimum(aten.maximum(x, aten.neg(limit)), limit)


def _flushed(x: Tensor) -> Tensor:
    return aten.mul(x, aten.gt(aten.abs(x), aten.mul(aten.mean(aten.abs(x)), 0.5)))


def _one_element_wild(x: Tensor) -> Tensor:
    flat = aten.reshape(x, [-1])
    wild = aten.mul(aten.max(aten.abs(x)), 4)
    return aten.reshape(aten.select_scatter(flat, wild, 0, flat.shape[0] // 3), x.shape)


def _first_row_stale(x: Tensor) -> Tensor:
    return aten.select_scatter(x, aten.select(x, 0, -1), 0, 0)


def _tail_lost(x: Tensor) -> Tensor:
    tail = x.shape[1] * 7 // 8
    return aten.slice_scatter(x, aten.zeros_like(aten.slice(x, 1, tail)), 1, tail)


def _offset(x: Tensor) -> Tensor:
    return aten.add(x, aten.mul(aten.mean(aten.abs(x)), 0.1))


def _uncentred(norm: Any, x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + norm.eps) * norm.weight + norm.bias


def _over_two_axes(norm: Any, x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-2:], eps=norm.eps) * norm.weight + norm.bias


def _rescaled(factor: float) -> Fault:
    return lambda place: setattr(place.module, "scaling", place.module.scaling * factor)


def _bias_gradient(change: Callable[[Tensor], Tensor]) -> Fault:
    return lambda place: place.module.bias.register_hook(change)


def _coarse(x: Tensor) -> Tensor:
    step = aten.mean(aten.abs(x))
    return aten.mul(aten.round(aten.div(x, step)), step)


def _columns_swapped(x: Tensor) -> Tensor:
    first, last = aten.select(x, -1, 0), aten.select(x, -1, -1)
    return aten.select_scatter(aten.select_scatter(x, last, -1, 0), first, -1, x.shape[-1] - 1)


def _half_added_twice(x: Tensor) -> Tensor:
    half = x.shape[0] // 2
    return aten.slice_scatter(x, aten.mul(aten.slice(x, 0, half), 2), 0, half)


def _state_lost(place: Place) -> None:
    def forget(optimizer: Any, *_: Any) -> None:
        for weight in place.module.parameters():
            optimizer.state.pop(weight, None)

    place.optimizer.register_step_pre_hook(forget)


def _backward(label: str, fits: Callable[[Candidate], bool], plant: Fault) -> Kind:
    return Kind(label, fits, plant, "backward")


def _optimizer(label: str, **options: Any) -> Kind:
    return Kind(label, _contraction, f.own_group(**options), "optimizer")


# fmt: off
KINDS = [
    Kind("weight_transposed", _square, f.weight(torch.t)),
    Kind("weight_halves_swapped", _contraction, f.weight(lambda w: w.roll(len(w) // 2, 0))),
    Kind("weight_scaled", _contraction, f.weight(lambda w: 1.1 * w)),
    Kind("weight_in_four_bits", _contraction, f.weight(_four_bits)),
    Kind("weight_not_loaded", _contraction, f.weight(lambda w: w.std() * _noise_like(w))),
    Kind("weight_pruned", _contraction, f.weight(_pruned)),
    Kind("bias_doubled", _has("bias", _contraction), f.weight(lambda b: 2 * b, "bias")),
    Kind("bias_negated", _has("bias", _contraction), f.weight(torch.neg, "bias")),
    Kind("norm_weight_ones", _has("weight", _norm), f.weight(torch.ones_like)),
    Kind("norm_weight_squared", _has("weight", _norm), f.weight(lambda w: w * w + 0.02)),
    Kind("filter_mirrored", _spatial, f.weight(lambda w: w.flip(-1))),
    Kind("padding_wraps", _padded, f.setting(padding_mode="circular")),
    Kind("kernel_saturates", _contraction, f.kernel(_saturated)),
    Kind("kernel_flushes", _contraction, f.kernel(_flushed)),
    Kind("kernel_one_element", _contraction, f.kernel(_one_element_wild)),
    Kind("kernel_loses_columns", _contraction, f.kernel(_tail_lost)),
    Kind("kernel_stale_row", _contraction, f.kernel(_first_row_stale)),
    Kind("kernel_in_fp8", _contraction, f.kernel(f.through(torch.float8_e5m2))),
    Kind("kernel_shrinks", _contraction, f.kernel(lambda x: aten.mul(x, 0.9))),
    Kind("kernel_offsets", _contraction, f.kernel(_offset)),
    Kind("norm_uncentred", _layer_norm, f.forward(_uncentred)),
    Kind("norm_over_two_axes", _layer_norm, f.forward(_over_two_axes)),
    Kind("norm_skipped", _norm, f.forward(lambda _, x, *rest: x.clone())),
    Kind("norm_epsilon", _norm, _epsilon),
    Kind("softplus_for_activation", _activation, f.forward(lambda _, x: F.softplus(x, 4))),
    Kind("hardswish_for_activation", _activation, f.forward(lambda _, x: F.hardswish(x))),
    Kind("activation_clamped", _activation, f.output(lambda x: x.clamp(max=0.7))),
    Kind("activation_twice", _activation, _around(lambda act, x: act(act(x)))),
    Kind("embedding_scaled", _embedding, f.output(lambda x: 2 * x)),
    Kind("embedding_rows_shifted", _embedding, f.weight(lambda w: w.roll(1, 0))),
    Kind("dropout_on", _dropout, f.setting(training=True, p=0.1)),
    Kind("dropout_scales", _dropout, f.output(lambda x: 0.9 * x)),
    Kind("attention_sharper", _attention, _rescaled(2**0.5)),
    Kind("attention_flatter", _attention, _rescaled(0.35)),
    Kind("residual_twice", _block, _around(lambda block, x: block(x) + x)),
    Kind("block_twice", _block, _around(lambda block, x: block(block(x)))),
    Kind("block_input_flipped", _block, _around(lambda block, x: block(x.flip(-1)))),
    Kind("block_output_halved", _block, _around(lambda block, x: block(x) / 2)),
    _backward("gradient_negated", _norm, f.input_gradient(torch.neg)),
    _backward("gradient_clipped", _contraction, f.input_gradient(_saturated)),
    _backward("gradient_loses_columns", _contraction, f.input_gradient(_tail_lost)),
    _backward("gradient_too_large", _activation, f.input_gradient(lambda g: 1.5 * g)),
    _backward("weight_gradient_pruned", _contraction, f.weight_gradient(_pruned)),
    _backward("weight_gradient_averaged", _contraction, f.weight_gradient(lambda g: g / 4)),
    _backward("bias_gradient_lost", _has("bias", _contraction), _bias_gradient(torch.zeros_like)),
    _backward("input_detached", _contraction, _around(lambda layer, x: layer(x.detach()))),
    _optimizer("rate_halved", lr=0.0005),
    _optimizer("ascends", maximize=True),
    _optimizer("decays", weight_decay=0.5),
    _optimizer("rate_zero", lr=0.0),
]
# No rule was tuned on these.
HELD_OUT_KINDS = [
    Kind("weight_rows_reversed", _contraction, f.weight(lambda w: w.flip(0))),
    Kind("weight_columns_rolled", _linear, f.weight(lambda w: w.roll(1, 1))),
    Kind("weight_signs_only", _contraction, f.weight(lambda w: w.sign() * w.abs().mean())),
    Kind("weight_half_loaded", _contraction, f.weight(lambda w: w[torch.arange(len(w)) // 2])),
    Kind("bias_reversed", _has("bias", _contraction), f.weight(lambda b: b.flip(0), "bias")),
    Kind("norm_weight_less_one", _has("weight", _norm), f.weight(lambda w: w - 1)),
    Kind("norm_bias_lost", _layer_norm, f.weight(torch.zeros_like, "bias")),
    Kind("norm_twice", _norm, _around(lambda norm, x: norm(norm(x)))),
    Kind("kernel_rounds_coarsely", _contraction, f.kernel(_coarse)),
    Kind("kernel_swaps_columns", _contraction, f.kernel(_columns_swapped)),
    Kind("kernel_adds_twice", _contraction, f.kernel(_half_added_twice)),
    Kind("kernel_drops_negatives", _contraction, f.kernel(lambda x: aten.clamp(x, 0))),
    Kind("elu_for_activation", _activation, f.forward(lambda _, x: F.elu(x))),
    Kind("activation_skipped", _activation, f.forward(lambda _, x: x.clone())),
    Kind("activation_squared", _activation, f.output(torch.square)),
    Kind("embedding_ids_halved", _lookup, _around(lambda table, ids: table(ids // 2))),
    Kind("embedding_centred", _embedding, f.output(lambda x: x - x.mean(-2, keepdim=True))),
    Kind("attention_scaled_twice", _attention, _rescaled(0.125)),
    Kind("block_input_doubled", _block, _around(lambda block, x: block(2 * x))),
    Kind("residual_subtracted", _block, _around(lambda block, x: block(x) - x)),
    _backward("gradient_rolled", _norm, f.input_gradient(lambda g: g.roll(1, -1))),
    _backward("gradient_signs_only", _activation, f.input_gradient(lambda g: g.sign() * g.std())),
    _backward("weight_gradient_transposed", _square, f.weight_gradient(lambda g: g.T.contiguous())),
    _backward("weight_gradient_negated", _contraction, f.weight_gradient(torch.neg)),
    _optimizer("rate_fivefold", lr=0.1),
    Kind("state_lost", _contraction, _state_lost, "optimizer"),
]
# fmt: on


# The rest change how a module is written, and not what it computes.


def _two_layers(one: Candidate) -> bool:
    """A feed-forward block, plain or gated, whose last layer takes the others' hidden units."""
    layers = [child for child in one.module.children() if [*child.parameters()]]
    if len(layers) not in (2, 3) or not all(type(layer) is nn.Linear for layer in layers):
        return False
    *first, last = layers
    is_wider = last.in_features > last.out_features
    return is_wider and all(layer.weight.shape == last.weight.T.shape for layer in first)


def _units_permuted(place: Place) -> None:
    *first, last = (child for child in place.module.children() if [*child.parameters()])
    order = torch.randperm(last.in_features, generator=torch.Generator().manual_seed(0))
    for weight in (weight for layer in first for weight in layer.parameters()):
        weight.data = weight.data[order]
    last.weight.data = last.weight.data[:, order]


def _adapter_split_off(place: Place) -> None:
    """As a LoRA adapter is before it is merged."""
    layer = place.module
    rank_two = _noise_like(layer.weight.data[:2]) / 8, _noise_like(layer.weight.data[:, :2]) / 8
    for name, weight in zip(("down", "up"), rank_two, strict=True):
        layer.add_module(name, nn.Linear(*weight.shape[::-1], bias=False).requires_grad_(False))
        getattr(layer, name).weight.data = weight
    layer.weight.data -= layer.up.weight @ layer.down.weight
    f.forward(lambda own, x: nn.Linear.forward(own, x) + own.up(own.down(x)))(place)


def _linear_written_out(layer: Any, x: Tensor) -> Tensor:
    return x @ layer.weight.T if layer.bias is None else x @ layer.weight.T + layer.bias


def _norm_written_out(norm: Any, x: Tensor) -> Tensor:
    centred = x.float() - x.float().mean(-1, keepdim=True)
    scaled = centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + norm.eps)
    return scaled.to(x.dtype) * norm.weight + norm.bias


def _plain_linear(one: Candidate) -> bool:
    return type(one.module) is nn.Linear


REWRITES = [
    Kind("units_permuted", _two_layers, _units_permuted),
    Kind("adapter_split_off", _plain_linear, _adapter_split_off),
    Kind("linear_written_out", _plain_linear, f.forward(_linear_written_out)),
    Kind("norm_written_out", _layer_norm, f.forward(_norm_written_out)),
    Kind("recomputed", _two_layers, partial(f.recomputed, reentrant=False)),
]
