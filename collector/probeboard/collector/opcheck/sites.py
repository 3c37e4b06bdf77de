"""Where an operator was called from: its module, its stack and its phase.

A check is given no model, so modules are found in the call stack and named from the outermost.
"""

from __future__ import annotations

import sys
import threading
import weakref
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch

from probeboard.collector.pytorch import zones
from probeboard.collector.pytorch.backward import _next_node
from probeboard.collector.pytorch.context import is_in_backward
from probeboard.collector.recording.calls import BACKWARD, FORWARD, OPTIMIZER
from probeboard.collector.recording.context import Zone
from probeboard.collector.recording.stacks import Stacks
from probeboard.core.capture import NONE

_MODULE_CALL = torch.nn.Module._call_impl.__code__
_MAX_NODES = 1 << 20  # remembered, for a loop that no optimizer divides into steps


class Site(NamedTuple):
    phase: str = FORWARD
    module: str | None = None
    stack: int = NONE  # in `Sites.stacks`
    origin: str | None = None


class _Nodes:
    """The sites at which one thread made autograd nodes, by the nodes' numbers."""

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self.sites: list[Site] = []

    def add(self, number: int, site: Site) -> bool:
        """Return whether it is new. An operator's node is made just before its kernel runs."""
        if self.numbers and self.numbers[-1] == number:
            return False
        if len(self.numbers) >= _MAX_NODES:
            del self.numbers[: _MAX_NODES // 2], self.sites[: _MAX_NODES // 2]
        self.numbers.append(number)
        self.sites.append(site)
        return len(self.numbers) > 1

    def find(self, number: int) -> Site | None:
        at = bisect_right(self.numbers, number) - 1
        return self.sites[at] if at >= 0 and number <= self.numbers[-1] + 2 else None


class Sites:
    def __init__(self) -> None:
        self.stacks: list[list[Any]] = []  # the frames of each, innermost first
        self.is_updating = False  # within an optimizer's step
        self.saw_forward = False  # a module ran, or autograd recorded, since this was last cleared
        self._interned = Stacks(self._add_stack, zones.zone_of, zones.is_plumbing)
        self._paths: dict[int, tuple[weakref.ref[Any], str]] = {}
        self._nodes: dict[int, _Nodes] = defaultdict(_Nodes)

    def here(self) -> Site:
        path = self._module_path()
        node = torch._C._current_autograd_node() if is_in_backward() else None
        if node is not None and path is None:  # not a checkpointed module's second forward
            return self._maker_of(node._sequence_nr())
        stack, zone = self._interned.here()
        is_update = path is None and (self.is_updating or zone is Zone.OPTIMIZER)
        module = "" if path is None and self._paths else path
        site = Site(OPTIMIZER if is_update else FORWARD, module, stack)
        is_recorded = self._nodes[threading.get_ident()].add(_next_node() - 1, site)
        self.saw_forward |= is_recorded or path is not None
        return site

    def _maker_of(self, number: int) -> Site:
        """A device's backward runs on its own thread, which numbers only what it recomputes."""
        threads = [self._nodes[threading.get_ident()], *self._nodes.values()]
        site = next(filter(None, (nodes.find(number) for nodes in threads)), None)
        return (site or Site(module="" if self._paths else None))._replace(phase=BACKWARD)

    def _module_path(self) -> str | None:
        frame = next((frame for frame in _frames() if frame.f_code is _MODULE_CALL), None)
        if frame is None:
            return None
        module = frame.f_locals["self"]
        if not self._knows(module):
            self._learn_paths()
        return self._paths[id(module)][1]

    def _knows(self, module: object) -> bool:
        return id(module) in self._paths and self._paths[id(module)][0]() is module

    def _learn_paths(self) -> None:
        """A module that its caller does not hold, like a loss made on the spot, takes its path."""
        callers = [
            frame.f_locals.get("self")
            for frame in _frames()
            if frame.f_code is _MODULE_CALL or frame.f_code.co_name == "forward"
        ]
        path = ""
        for caller in reversed([one for one in callers if isinstance(one, torch.nn.Module)]):
            is_new = not self._knows(caller)
            path = path if is_new else self._paths[id(caller)][1]
            for inner, module in caller.named_modules(prefix=path):
                if not self._knows(module) or (is_new and not self._paths[id(module)][1]):
                    self._paths[id(module)] = weakref.ref(module), inner

    def _add_stack(self, row: list[Any]) -> int:
        self.stacks.append(row[1])
        return len(self.stacks) - 1


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back
