"""Records the backward of modules and operators, from hooks on the nodes that each call made.

The graph is left as it is, unlike with `register_full_backward_hook`, so gradients are summed in
the same order. A call's gradient for an input is the sum over its own edges to that input, and
leaves out what the input's other consumers send.
"""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

import torch
from torch.utils.hooks import RemovableHandle

from probeboard.collector.pytorch import shards
from probeboard.collector.pytorch.context import Context
from probeboard.collector.recording.calls import BACKWARD, INPUT, MODULE, OUTPUT, Call
from probeboard.collector.recording.recorder import Leaves

_Shape = Any  # to give a gradient that was caught at a view's base; otherwise None


def _probe_sequence_number() -> int:
    with torch.enable_grad():
        node: Any = torch.empty(0, device="cpu", requires_grad=True).view(0).grad_fn
    return int(node._sequence_nr()) + 1


# Each thread numbers the nodes that it makes, in order.
_next_node = getattr(torch._C._autograd, "_get_sequence_nr", _probe_sequence_number)


class Start(NamedTuple):
    """The graph just before a call."""

    first_node: int
    inputs: dict[object, tuple[str, _Shape]]  # by the edge that leads to each


class _Watch:
    """One forward call's share of the graph. It holds no node, so the graph is freed as usual."""

    def __init__(self, forward: Call, first_node: int) -> None:
        self.forward = forward
        self.first_node = first_node
        self.thread = threading.get_ident()
        self.exits = 0  # nodes with an edge that leaves the call
        self.call: Call | None = None  # the rest is for the pass that is running
        self.exited = 0
        self.arrived: set[str] = set()
        self.shares: dict[str, Any] = {}


class Backward:
    def __init__(self, context: Context) -> None:
        self.latest: dict[str | None, Call] = {}  # the last backward call of each module
        self._context = context
        self._recorder = context.recorder
        self._handles: list[RemovableHandle] = []
        self._watches: dict[Call, _Watch] = {}
        self._open: list[_Watch] = []
        self._begun: dict[Call, Call] = {}  # in this pass, by forward call
        self._is_wanted = BACKWARD in self._recorder.options.phases

    def before(self, inputs: Leaves) -> Start | None:
        if not (self._is_wanted and torch.is_grad_enabled()):
            return None
        edges: dict[object, tuple[str, _Shape]] = {}
        for key, tensor in inputs:
            if tensor.requires_grad:
                node = tensor.grad_fn
                edge = id(tensor) if node is None else (node, tensor.output_nr)
                edges.setdefault(edge, (key, None))
        for key, tensor in inputs:
            if (base := _whole_base(tensor)) is not None:
                edges.setdefault((base.grad_fn, base.output_nr), (key, tensor.shape))
        return Start(_next_node(), edges)

    def after(self, call: Call, start: Start | None, outputs: Leaves) -> None:
        if start is None:
            return
        arrivals: dict[Any, list[tuple[str, int, _Shape]]] = {}
        for key, tensor in outputs:
            if (node := tensor.grad_fn) is not None:
                arrivals.setdefault(node, []).append((key, tensor.output_nr, None))
                if (base := _whole_base(tensor)) is not None:
                    arrivals.setdefault(base.grad_fn, []).append(
                        (key, base.output_nr, tensor.shape)
                    )
        made = range(start.first_node, _next_node())
        nodes = [node for node in arrivals if node._sequence_nr() in made]
        if not nodes:
            return
        watch = self._watches[call] = _Watch(call, start.first_node)
        for node in nodes:
            hook = self._context.hook(self._on_arrival, watch, node._sequence_nr(), arrivals[node])
            self._handles.append(node.register_prehook(hook))
        self._hook_exits(watch, nodes, made, start.inputs)

    def finish_pass(self) -> None:
        while self._open:
            self._close(self._open[-1])
        self._begun.clear()

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _hook_exits(
        self, watch: _Watch, nodes: list[Any], made: range, inputs: dict[object, tuple[str, _Shape]]
    ) -> None:
        seen = set(nodes)
        for node in nodes:  # it grows
            leaving: list[tuple[int, str, _Shape]] = []
            is_exit = False
            for index, edge in enumerate(node.next_functions):
                following = edge[0]
                if following is None or following in seen:
                    continue
                leaf = _leaf_behind(following)
                if leaf is None and following._sequence_nr() in made:
                    seen.add(following)
                    nodes.append(following)
                    continue
                is_exit = True
                if taken := inputs.get(edge) or inputs.get(id(leaf)):
                    leaving.append((index, *taken))
            if is_exit:
                watch.exits += 1
                hook = self._context.hook(self._on_exit, watch, node._sequence_nr(), leaving)
                self._handles.append(node.register_hook(hook))

    def _on_arrival(
        self, watch: _Watch, node: int, places: list[tuple[str, int, _Shape]], gradients: Any
    ) -> None:
        call = self._enter(watch, node)
        for key, index, shape in places:
            if key not in watch.arrived and gradients[index] is not None:
                watch.arrived.add(key)
                self._recorder.add(call, INPUT, [(key, _shaped(gradients[index], shape))])

    def _on_exit(
        self,
        watch: _Watch,
        node: int,
        places: list[tuple[int, str, _Shape]],
        gradients: Any,
        _: Any,
    ) -> None:
        self._enter(watch, node)
        for index, key, shape in places:
            if gradients[index] is not None:
                share: Any = _shaped(gradients[index], shape)
                if key in watch.shares:
                    so_far = watch.shares[key]
                    share = None if so_far is None else shards.added(so_far, share)
                watch.shares[key] = share
        watch.exited += 1
        if watch.exited == watch.exits:
            self._close(watch)

    def _enter(self, watch: _Watch, node: int) -> Call:
        """Autograd runs later nodes first. So a call that began after this node is over, even
        if some of its nodes never ran, as those of an unused output do not."""
        for other in self._open[::-1]:
            if other.first_node > node and other.thread == watch.thread:
                self._close(other)
        return watch.call or self._begin(watch)

    def _begin(self, watch: _Watch) -> Call:
        forward = watch.forward
        call = Call(forward.kind, forward.operator, BACKWARD, forward.module, twin=forward)
        call.parent = self._holder(forward.parent)
        call.stack, call.micro_step = forward.stack, forward.micro_step
        watch.call = self._begun[forward] = self._recorder.begin(call)
        if forward.kind == MODULE:
            self.latest[forward.module] = call
        self._open.append(watch)
        self._context.differentiating.append(call)
        return call

    def _holder(self, outer: Call | None) -> Call | None:
        """The backward call of the nearest forward call that has one."""
        while outer is not None and outer.phase != BACKWARD:
            if outer in self._begun:
                return self._begun[outer]
            if outer in self._watches:
                return self._begin(self._watches[outer])
            outer = outer.parent
        return outer

    def _close(self, watch: _Watch) -> None:
        call, shares = watch.call, watch.shares
        if call is None:
            return
        watch.call, watch.exited, watch.arrived, watch.shares = None, 0, set(), {}
        self._open.remove(watch)
        self._context.differentiating.remove(call)
        known = [(key, shares[key]) for key in sorted(shares) if shares[key] is not None]
        self._recorder.add(call, OUTPUT, known)
        self._recorder.end(call)


def _leaf_behind(node: Any) -> torch.Tensor | None:
    """Autocast casts a leaf once for all its users, so that cast belongs to none of them."""
    if type(node).__name__ == "ToCopyBackward0":
        node = node.next_functions[0][0]
    return node.variable if type(node).__name__ == "AccumulateGrad" else None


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


def _shaped(gradient: torch.Tensor, shape: _Shape) -> torch.Tensor:
    if shape is None or type(gradient) is not torch.Tensor:
        return gradient
    return gradient.detach().reshape(shape)
