"""Finds the nodes of torch's autograd graph that each call made."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import torch

from probeboard.collector.pytorch import shards
from probeboard.collector.recording import backward
from probeboard.collector.recording.backward import Shape
from probeboard.collector.recording.recorder import Leaves


def _probe_sequence_number() -> int:
    with torch.enable_grad():
        node: Any = torch.empty(0, device="cpu", requires_grad=True).view(0).grad_fn
    return int(node._sequence_nr()) + 1


# Each thread numbers the nodes that it makes, in order.
_next_node = getattr(torch._C._autograd, "_get_sequence_nr", _probe_sequence_number)


class Backward(backward.Backward):
    def _next_node(self) -> int:
        return _next_node()

    def _edges_to(self, inputs: Leaves) -> dict[Hashable, tuple[str, Shape]]:
        edges: dict[Hashable, tuple[str, Shape]] = {}
        for key, tensor in inputs:
            if tensor.requires_grad:
                node = tensor.grad_fn
                edge = id(tensor) if node is None else (node, tensor.output_nr)
                edges.setdefault(edge, (key, None))
        for key, tensor in inputs:
            if (base := _whole_base(tensor)) is not None:
                edges.setdefault((base.grad_fn, base.output_nr), (key, tensor.shape))
        return edges

    def _arrivals(self, output: torch.Tensor) -> Iterator[tuple[Any, int, Shape]]:
        if (node := output.grad_fn) is not None:
            yield node, output.output_nr, None
            if (base := _whole_base(output)) is not None:
                yield base.grad_fn, base.output_nr, output.shape

    def _edge(self, node: Any, index: int) -> Hashable:
        return node, index

    def _leaf_behind(self, node: Any) -> int | None:
        """Autocast casts a leaf once for all its users, so that cast belongs to none of them."""
        if type(node).__name__ == "ToCopyBackward0":
            node = node.next_functions[0][0]
        return id(node.variable) if type(node).__name__ == "AccumulateGrad" else None

    def _shaped(self, gradient: torch.Tensor, shape: Shape) -> torch.Tensor:
        if shape is None or type(gradient) is not torch.Tensor:
            return gradient
        return gradient.detach().reshape(shape)

    def _added(self, first: Any, second: Any) -> Any:
        return shards.added(first, second)


def _whole_base(tensor: torch.Tensor) -> torch.Tensor | None:
    """The tensor that this is merely a reshaping of.

    Writing to such a view in place routes its gradient past the view's node, straight to the base.
    """
    base = tensor._base
    if base is None or base.grad_fn is None or type(base) is not torch.Tensor:
        return None
    if base.is_nested or tensor.is_nested or base.layout is not torch.strided:
        return None
    is_whole = base.numel() == tensor.numel() and base.dtype == tensor.dtype
    return base if is_whole and base.is_contiguous() and tensor.is_contiguous() else None
