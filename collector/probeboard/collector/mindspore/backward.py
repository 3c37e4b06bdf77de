"""Finds the nodes of MindSpore's autograd graph that each call made."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from probeboard.collector.mindspore.context import Context
from probeboard.collector.mindspore.internals import HAS_NODE_HOOKS
from probeboard.collector.recording import backward
from probeboard.collector.recording.backward import Shape
from probeboard.collector.recording.recorder import Leaves
from probeboard.core.warnings import Notice


class Backward(backward.Backward):
    """A node is a new Python object each time that it is asked for, so numbers stand for nodes."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._newest = -1  # MindSpore does not tell which number the next node will get
        if self._is_wanted and not HAS_NODE_HOOKS:
            self._is_wanted = False
            context.recorder.notices.warn(Notice.NO_BACKWARD_HOOKS())

    def _edges_to(self, inputs: Leaves) -> dict[Hashable, tuple[str, Shape]]:
        edges: dict[Hashable, tuple[str, Shape]] = {}
        for key, tensor in inputs:
            if (node := self._node_of(tensor)) is not None:
                edges.setdefault(self._edge(node, tensor._output_index), (key, tensor.shape))
        return edges

    def _next_node(self) -> int:
        return self._newest + 1

    def _arrivals(self, output: Any) -> Iterator[tuple[Any, int, Shape]]:
        node = self._node_of(output)
        if node is not None and not node.is_leaf():
            yield node, output._output_index, None

    def _edge(self, node: Any, index: int) -> Hashable:
        return node._unique_id(), index

    def _leaf_behind(self, node: Any) -> Hashable | None:
        return self._edge(node, 0) if node.is_leaf() else None

    def _shaped(self, gradient: Any, shape: Shape) -> Any:
        """A hook sees the gradient of a broadcast argument before it is summed."""
        if shape is None or gradient.shape == shape:
            return gradient
        added = gradient.ndim - len(shape)
        stretched = [added + axis for axis, size in enumerate(shape) if size == 1]
        return gradient.sum((*range(added), *stretched)).reshape(shape)

    def _added(self, first: Any, second: Any) -> Any:
        return first + second

    def _node_of(self, tensor: Any) -> Any:
        node = tensor._grad_node
        if node is not None and not node.is_leaf():
            self._newest = max(self._newest, node._sequence_nr())
        return node
