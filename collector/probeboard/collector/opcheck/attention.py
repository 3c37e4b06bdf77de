"""Fused attention, written out. Tensors are (batch, head, position, feature)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from probeboard.collector.opcheck.operators import Arguments

_MAX_SCORES = 1 << 24  # held at a time, in float64


class Attention(NamedTuple):
    query: torch.Tensor
    key: torch.Tensor  # may have fewer heads, each shared by a group of the query's
    value: torch.Tensor
    scale: float
    bias: torch.Tensor | None = None  # added to the scaled scores
    hidden: torch.Tensor | None = None  # true where a key is left out

    def forward(self) -> torch.Tensor:
        parts = [part._weights() @ part.value for _, part in self._by_heads()]
        return torch.cat(parts, 1)

    def backward(self, gradient: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The gradients of the query, the key and the value."""
        parts = [part._gradients(gradient[:, heads]) for heads, part in self._by_heads()]
        of_query, of_key, of_value = (torch.cat(column, 1) for column in zip(*parts))
        groups = (self.key.shape[1], -1)
        return of_query, of_key.unflatten(1, groups).sum(2), of_value.unflatten(1, groups).sum(2)

    def _gradients(self, gradient: torch.Tensor) -> tuple[torch.Tensor, ...]:
        weights = self._weights()
        mean = (gradient * (weights @ self.value)).sum(-1, keepdim=True)
        of_scores = weights * (gradient @ self.value.mT - mean) * self.scale
        return of_scores @ self.key, of_scores.mT @ self.query, weights.mT @ gradient

    def _weights(self) -> torch.Tensor:
        scores = self.query @ self.key.mT * self.scale
        if self.bias is not None:
            scores = scores + self.bias
        if self.hidden is not None:
            scores = scores.masked_fill(self.hidden, -math.inf)
        sees_nothing = scores.isneginf().all(-1, keepdim=True)
        return scores.softmax(-1).masked_fill(sees_nothing, 0)

    def _by_heads(self) -> Iterator[tuple[slice, Attention]]:
        batch, heads, length, _ = self.query.shape
        key, value = (x.repeat_interleave(heads // x.shape[1], 1) for x in (self.key, self.value))
        shape = (batch, heads, length, key.shape[2])
        at_once = max(1, _MAX_SCORES // max(1, batch * length * key.shape[2]))
        for first in range(0, heads, at_once):
            some = slice(first, first + at_once)
            bias, hidden = (
                None if x is None else x.expand(shape)[:, some] for x in (self.bias, self.hidden)
            )
            query = self.query[:, some]
            yield some, Attention(query, key[:, some], value[:, some], self.scale, bias, hidden)


def outside_band(queries: int, keys: int, before: int, after: int) -> torch.Tensor:
    """True for a key more than `before` places behind its query, or more than `after` ahead."""
    ahead = torch.arange(keys) - torch.arange(queries)[:, None]
    return (ahead > after) | (ahead < -before)


def _of_torch(arguments: Arguments) -> Attention:
    query, key, scale = arguments["query"], arguments["key"], arguments.get("scale")
    queries, keys = query.shape[2], key.shape[2]
    return Attention(
        query,
        key,
        arguments["value"],
        query.shape[-1] ** -0.5 if scale is None else scale,
        arguments.get("attn_mask", arguments.get("attn_bias")),
        outside_band(queries, keys, queries, 0) if arguments.get("is_causal") else None,
    )


def _forward(arguments: Arguments) -> torch.Tensor:
    return _of_torch(arguments).forward()


def _backward(arguments: Arguments) -> tuple[torch.Tensor, ...]:
    return _of_torch(arguments).backward(next(iter(arguments.values())))


_KERNELS = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
FORMULAS: dict[str, Any] = {
    f"aten._scaled_dot_product_{kernel}{suffix}": formula
    for kernel in _KERNELS
    for suffix, formula in (("", _forward), ("_backward", _backward))
}
