"""Records the backward of modules and operators, from hooks on the nodes that each call made.

The graph is left as it is, unlike with a module's backward hook, so gradients are summed in the
same order. A call's gradient for an input is the sum over its own edges to that input, and leaves
out what the input's other consumers send.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple

from probeboard.collector.recording.calls import BACKWARD, GRADIENTS, INPUT, MODULE, OUTPUT, Call
from probeboard.collector.recording.context import Context
from probeboard.collector.recording.recorder import Leaves

Shape = Any  # to give a gradient that may be caught in another shape; otherwise None


class Start(NamedTuple):
    """The graph just before a call."""

    first_node: int
    inputs: dict[Hashable, tuple[str, Shape]]  # by the edge that leads to each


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


class Backward(ABC):
    """Nodes are numbered as they are made. torch's and MindSpore's have the same methods."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._recorder = context.recorder
        self._handles: list[Any] = []
        self.latest: dict[str | None, Call] = {}  # the last backward call of each module
        self._watches: dict[Call, _Watch] = {}
        self._open: list[_Watch] = []
        self._begun: dict[Call, Call] = {}  # in this pass, by forward call
        # Ends the calls that were recorded inside a compiled graph, once autograd is past it.
        self.leaving_compiled: Callable[[], None] = lambda: None
        self._substitution = self._recorder.substitution
        self._is_wanted = BACKWARD in self._recorder.options.phases or bool(self._substitution)

    def before(self, inputs: Leaves) -> Start | None:
        if not (self._is_wanted and self._context.is_grad_enabled()):
            return None
        edges = self._edges_to(inputs)
        return Start(self._next_node(), edges)

    def after(self, call: Call, start: Start | None, outputs: Leaves) -> None:
        if start is None:
            return
        arrivals: dict[int, tuple[Any, list[tuple[str, int, Shape]]]] = {}
        for key, tensor in outputs:
            for node, index, shape in self._arrivals(tensor):
                arrivals.setdefault(node._sequence_nr(), (node, []))[1].append((key, index, shape))
        made = range(start.first_node, self._next_node())
        numbers = [number for number in arrivals if number in made]
        if not numbers:
            return
        watch = self._watches[call] = _Watch(call, start.first_node)
        for number in numbers:
            node, places = arrivals[number]
            hook = self._hook(self._on_arrival, watch, number, places)
            self._handles.append(node.register_prehook(hook))
        self._hook_exits(watch, [arrivals[number][0] for number in numbers], made, start)

    def gradients_call(self, path: str, class_name: str) -> Call:
        """To hold the gradients of a module's own parameters."""
        self.leaving_compiled()
        call = Call(GRADIENTS, class_name, BACKWARD, path, self.latest.get(path))
        call.micro_step = self._context.micro_step
        if call.parent is not None:
            call.stack, call.micro_step = call.parent.stack, call.parent.micro_step
        return call

    def finish_pass(self) -> None:
        while self._open:
            self._close(self._open[-1])
        self._begun.clear()

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()

    @abstractmethod
    def _next_node(self) -> int:
        """No node that is yet to be made has a lower number."""

    @abstractmethod
    def _edges_to(self, inputs: Leaves) -> dict[Hashable, tuple[str, Shape]]:
        """By what `_edge` or `_leaf_behind` gives for the edge that leads to each."""

    @abstractmethod
    def _arrivals(self, output: Any) -> Iterable[tuple[Any, int, Shape]]:
        """The nodes that may be handed this tensor's gradient, and at which of their inputs."""

    @abstractmethod
    def _edge(self, node: Any, index: int) -> Hashable: ...

    @abstractmethod
    def _leaf_behind(self, node: Any) -> Hashable | None: ...

    @abstractmethod
    def _shaped(self, gradient: Any, shape: Shape) -> Any: ...

    @abstractmethod
    def _added(self, first: Any, second: Any) -> Any:
        """None if they cannot be added."""

    def _hook(self, action: Callable[..., Any], *bound: Any) -> Callable[..., Any]:
        """Only an experiment's hooks give other gradients to go on with."""
        if self._substitution is None or bound[0].forward.kind != MODULE:
            return self._context.hook(action, *bound)
        return partial(self._context.observe, action, *bound)

    def _hook_exits(self, watch: _Watch, nodes: list[Any], made: range, start: Start) -> None:
        seen = {node._sequence_nr() for node in nodes}
        for node in nodes:  # it grows
            leaving: list[tuple[int, str, Shape]] = []
            is_exit = False
            for index, (following, place) in enumerate(node.next_functions):
                if following is None or (number := following._sequence_nr()) in seen:
                    continue
                leaf = self._leaf_behind(following)
                if leaf is None and number in made:
                    seen.add(number)
                    nodes.append(following)
                    continue
                is_exit = True
                edge = self._edge(following, place)
                if taken := start.inputs.get(edge) or start.inputs.get(leaf):
                    leaving.append((index, *taken))
            if is_exit:
                watch.exits += 1
                hook = self._hook(self._on_exit, watch, node._sequence_nr(), leaving)
                self._handles.append(node.register_hook(hook))

    def _on_arrival(
        self, watch: _Watch, node: int, places: list[tuple[str, int, Shape]], gradients: Any
    ) -> tuple[Any, ...] | None:
        call, swaps = self._enter(watch, node), {}
        for key, index, shape in places:
            if key not in watch.arrived and gradients[index] is not None:
                watch.arrived.add(key)
                gradient = self._shaped(gradients[index], shape)
                self._recorder.add(call, INPUT, [(key, gradient)])
                if self._substitution is not None and call.kind == MODULE:
                    swaps[index] = self._substitution.arriving(call, key, gradient)
        return _with(gradients, swaps)

    def _on_exit(
        self,
        watch: _Watch,
        node: int,
        places: list[tuple[int, str, Shape]],
        gradients: Any,
        _: Any,
    ) -> tuple[Any, ...] | None:
        call, swaps = self._enter(watch, node), {}
        for index, key, shape in places:
            if gradients[index] is not None:
                share: Any = self._shaped(gradients[index], shape)
                if self._substitution is not None and call.kind == MODULE:
                    swaps[index] = self._substitution.leaving(call, key, share, key in watch.shares)
                if key in watch.shares:
                    so_far = watch.shares[key]
                    share = None if so_far is None else self._added(so_far, share)
                watch.shares[key] = share
        watch.exited += 1
        if watch.exited == watch.exits:
            self._close(watch)
        return _with(gradients, swaps)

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
        self.leaving_compiled()
        watch.call, watch.exited, watch.arrived, watch.shares = None, 0, set(), {}
        self._open.remove(watch)
        self._context.differentiating.remove(call)
        known = [(key, shares[key]) for key in sorted(shares) if shares[key] is not None]
        self._recorder.add(call, OUTPUT, known)
        self._recorder.end(call)


def _with(gradients: Any, swaps: dict[int, Any]) -> tuple[Any, ...] | None:
    """None if all stay as they are."""
    if all(swap is None for swap in swaps.values()):
        return None
    return tuple(
        one if (swap := swaps.get(index)) is None else swap.reshape(one.shape)
        for index, one in enumerate(gradients)
    )
