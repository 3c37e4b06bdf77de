"""Records collectives at the process group, which they all pass, however they were imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from probeboard.collector.patches import Patches
from probeboard.collector.pytorch import compiler
from probeboard.collector.pytorch.context import Context
from probeboard.collector.recording.calls import INPUT, OPERATOR, OUTPUT, Call
from probeboard.core.warnings import Notice


class _Collective(NamedTuple):
    operation: str  # as `torch.distributed` names it
    pattern: str
    # For each argument of that function that holds tensors: its position there, its position
    # in the group's method, and whether the method wraps it in a list.
    sent: tuple[int, int, bool] | None
    received: tuple[int, int, bool] | None


_FIRST = (0, 0, True)
_ALL_GATHER_INTO = _Collective("all_gather_into_tensor", "all", (1, 1, False), (0, 0, False))
_REDUCE_SCATTER = _Collective("reduce_scatter_tensor", "all", (1, 1, False), (0, 0, False))
_ALL_TO_ALL_SINGLE = _Collective("all_to_all_single", "all", (1, 1, False), (0, 0, False))
_METHODS = {
    "send": _Collective("send", "send", _FIRST, None),
    "recv": _Collective("recv", "receive", None, _FIRST),
    "recv_anysource": _Collective("recv", "receive", None, _FIRST),
    "broadcast": _Collective("broadcast", "from_root", _FIRST, _FIRST),
    "scatter": _Collective("scatter", "from_root", (1, 1, True), _FIRST),
    "reduce": _Collective("reduce", "to_root", _FIRST, _FIRST),
    "gather": _Collective("gather", "to_root", (0, 1, True), (1, 0, True)),
    "allreduce": _Collective("all_reduce", "all", _FIRST, _FIRST),
    "allreduce_coalesced": _Collective("all_reduce_coalesced", "all", (0, 0, False), (0, 0, False)),
    "allgather": _Collective("all_gather", "all", (1, 1, True), _FIRST),
    "reduce_scatter": _Collective("reduce_scatter", "all", (1, 1, True), _FIRST),
    "alltoall": _Collective("all_to_all", "all", (1, 1, False), (0, 0, False)),
    **dict.fromkeys(("alltoall_base", "all_to_all_single"), _ALL_TO_ALL_SINGLE),
    **dict.fromkeys(
        (
            *("_allgather_base", "all_gather_single"),
            *("allgather_into_tensor_coalesced", "all_gather_single_coalesced"),
        ),
        _ALL_GATHER_INTO,
    ),
    **dict.fromkeys(
        (
            *("_reduce_scatter_base", "reduce_scatter_single"),
            *("reduce_scatter_tensor_coalesced", "reduce_scatter_single_coalesced"),
        ),
        _REDUCE_SCATTER,
    ),
}
_SYMMETRIC = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")

_Results = list[tuple[int, Any]]


class Collectives:
    """A buffer is read only after the script itself has waited for it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._recorder = context.recorder
        self._patches = Patches()
        self._pending: dict[int, tuple[object, Call, _Results]] = {}  # by the id of the work

    def attach(self) -> None:
        if not (dist.is_available() and dist.is_initialized()):
            return
        for method, collective in _METHODS.items():
            self._patches.wrap(dist.ProcessGroup, method, self._recording(collective))
        self._patches.wrap(dist.Work, "wait", self._recording_wait)

    def finish(self) -> None:
        for _, call, results in self._pending.values():
            if results:
                self._recorder.notices.warn(Notice.WORK_NOT_AWAITED(operator=call.operator))
            self._recorder.end(call)
        self._pending.clear()

    def detach(self) -> None:
        self._patches.restore()

    def _recording(self, collective: _Collective) -> Callable[[Any], Any]:
        def wrap(method: Callable[..., Any]) -> Callable[..., Any]:
            def recorded(group: Any, *args: Any, **kwargs: Any) -> Any:
                if compiler.is_tracing():
                    return method(group, *args, **kwargs)
                begun = self._context.observe(self._begin, collective, group, args)
                work = method(group, *args, **kwargs)
                if begun is not None:
                    self._pending[id(work)] = (work, *begun)
                    if work is None:  # it ran on the current stream
                        self._context.observe(self._complete, work)
                return work

            return recorded

        return wrap

    def _recording_wait(self, wait: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(work: Any, *args: Any, **kwargs: Any) -> Any:
            result = wait(work, *args, **kwargs)
            if id(work) in self._pending:
                self._context.observe(self._complete, work)
            return result

        return recorded

    def _begin(
        self, collective: _Collective, group: Any, args: tuple[Any, ...]
    ) -> tuple[Call, _Results]:
        operation, pattern, sent, received = collective
        ranks = dist.get_process_group_ranks(group)
        peer = _peer(pattern, args)
        call = Call(OPERATOR, f"Distributed.{operation}")
        call.communication = {
            "operation": operation,
            "pattern": pattern,
            "group": ranks,
            "peer": None if peer is None else ranks[peer],
        }
        self._context.situate(call)
        is_root = peer == group.rank()
        self._recorder.begin(call)
        if pattern != "from_root" or is_root:
            self._recorder.add(call, INPUT, _argument(sent, args))
        if (reduction := getattr(args[-1], "reduceOp", None)) is not None:
            self._recorder.add(call, INPUT, [("op", str(reduction.op))])
        self._recorder.place(call)  # ranks pair their calls by the order in which they began
        return call, _argument(received, args) if pattern != "to_root" or is_root else []

    def _complete(self, work: object) -> None:
        _, call, results = self._pending.pop(id(work))
        self._recorder.add(call, OUTPUT, results)
        self._recorder.end(call)


def _argument(place: tuple[int, int, bool] | None, args: tuple[Any, ...]) -> _Results:
    if place is None:
        return []
    key, position, is_wrapped = place
    value = args[position]
    if is_wrapped and isinstance(value, list):
        return [(key, item) for item in value[:1]]
    return [(key, value)]


def _peer(pattern: str, args: tuple[Any, ...]) -> int | None:
    """Its rank within the group."""
    if pattern in ("send", "receive"):
        return int(args[1]) if len(args) > 2 else None
    if pattern == "all":
        return None
    return int(getattr(args[-1], "rootRank", args[1] if isinstance(args[1], int) else 0))


def describe_functional(call: Call, args: tuple[Any, ...]) -> bool:
    """Fill in the call, if it is one of the functional collectives that DTensor uses."""
    operation = call.operator.rpartition(".")[2].strip("_")
    if not operation.startswith((*_SYMMETRIC, "broadcast")):
        return False
    group = args[-1]
    if not isinstance(group, dist.ProcessGroup):
        group = dist.distributed_c10d._resolve_process_group(group)  # type: ignore[attr-defined]
    ranks = dist.get_process_group_ranks(group)
    call.operator = f"Distributed.{operation}"
    call.communication = {"operation": operation, "pattern": "all", "group": ranks}
    if operation == "broadcast":
        call.communication.update(pattern="from_root", peer=ranks[args[1]])
    return True


def wait_for(result: Any) -> None:
    """Wait now for a functional collective, as the first use of its result would."""
    for tensor in result if isinstance(result, (list, tuple)) else [result]:
        torch.ops._c10d_functional.wait_tensor(tensor.detach())
