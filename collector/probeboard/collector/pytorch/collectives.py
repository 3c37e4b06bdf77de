"""Records collectives at the process group, which they all pass, however they were imported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from itertools import chain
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
_Begun = tuple[Call, _Results]


class Collectives:
    """A buffer is read only after the script itself has waited for it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._recorder = context.recorder
        self._patches = Patches()
        self._pending: dict[int, tuple[object, list[_Begun]]] = {}  # by the id of the work
        self._coalescing: dict[object, list[_Begun]] = {}  # by group
        self._unknown: list[_Begun] = []  # those that no work stands for
        self._watched: set[type] = set()  # classes of work

    def attach(self) -> None:
        if not (dist.is_available() and dist.is_initialized()):
            return
        wrap = self._patches.wrap
        for method, collective in _METHODS.items():
            wrap(dist.ProcessGroup, method, self._recording(partial(self._begin_one, collective)))
        self._watch(dist.Work)
        wrap(dist.ProcessGroup, "_start_coalescing", self._starting_batch)
        wrap(dist.ProcessGroup, "_end_coalescing", self._ending_batch)
        if (hccl := _hccl_backend()) is not None:  # torch_npu calls these past the process group
            wrap(hccl, "batch_isend_irecv", self._recording(self._begin_batch))
            for method in ("gather", "allgather"):
                wrap(hccl, method, self._recording(partial(self._begin_one, _METHODS[method])))

    def finish(self) -> None:
        batches = [begun for _, begun in self._pending.values()]
        for call, results in chain(*batches, *self._coalescing.values(), self._unknown):
            if results:
                self._recorder.notices.warn(Notice.WORK_NOT_AWAITED(operator=call.operator))
            self._recorder.end(call)
        self._pending, self._coalescing, self._unknown = {}, {}, []

    def detach(self) -> None:
        self._patches.restore()
        self._watched.clear()

    def _recording(self, begin: Callable[..., list[_Begun]]) -> Callable[[Any], Any]:
        def wrap(method: Callable[..., Any]) -> Callable[..., Any]:
            def recorded(group: Any, *args: Any, **kwargs: Any) -> Any:
                if compiler.is_tracing():
                    return method(group, *args, **kwargs)
                begun = self._context.observe(begin, group, args)
                work = method(group, *args, **kwargs)
                if begun:
                    self._context.observe(self._issued, group, work, begun)
                return work

            return recorded

        return wrap

    def _starting_batch(self, start: Callable[..., Any]) -> Callable[..., Any]:
        def started(group: Any, *args: Any, **kwargs: Any) -> Any:
            self._coalescing.setdefault(group, [])
            return start(group, *args, **kwargs)

        return started

    def _ending_batch(self, end: Callable[..., Any]) -> Callable[..., Any]:
        def ended(group: Any, *args: Any, **kwargs: Any) -> Any:
            work = end(group, *args, **kwargs)
            if begun := self._coalescing.pop(group, None):
                self._context.observe(self._issued, group, work, begun)
            return work

        return ended

    def _recording_wait(self, wait: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(work: Any, *args: Any, **kwargs: Any) -> Any:
            result = wait(work, *args, **kwargs)
            if (pending := self._pending.pop(id(work), None)) is not None:
                self._context.observe(self._complete, pending[1])
            return result

        return recorded

    def _watch(self, kind: type) -> None:
        if kind not in self._watched:
            self._watched.add(kind)
            self._patches.wrap(kind, "wait", self._recording_wait)

    def _issued(self, group: Any, work: Any, begun: list[_Begun]) -> None:
        if group in self._coalescing:  # nothing is sent until the batch ends, with a work for all
            self._coalescing[group] += begun
        elif work is not None:
            self._pending.setdefault(id(work), (work, []))[1].extend(begun)
            self._watch(next(kind for kind in type(work).__mro__ if "wait" in vars(kind)))
        elif any(call.operator == "Distributed.recv" for call, _ in begun):
            self._unknown += begun  # it is in a batch that we did not see begin
        else:  # it ran on the current stream
            self._complete(begun)

    def _begin_one(self, collective: _Collective, group: Any, args: Any) -> list[_Begun]:
        return [self._begin(collective, _process_group(group), args)]

    def _begin_batch(self, backend: Any, args: tuple[Any, ...]) -> list[_Begun]:
        group = _process_group(backend)
        return [
            self._begin(_METHODS[function.removeprefix("i")], group, ([tensor], peer, 0))
            for function, tensor, peer in zip(*args)
        ]

    def _begin(self, collective: _Collective, group: Any, args: tuple[Any, ...]) -> _Begun:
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

    def _complete(self, begun: list[_Begun]) -> None:
        for call, results in begun:
            self._recorder.add(call, OUTPUT, results)
            self._recorder.end(call)


def _hccl_backend() -> type | None:
    extension = getattr(sys.modules.get("torch_npu"), "_C", None)
    return getattr(getattr(extension, "_distributed_c10d", None), "ProcessGroupHCCL", None)


def _process_group(group: Any) -> Any:
    """The group itself, or the one that this backend serves."""
    if isinstance(group, dist.ProcessGroup):
        return group
    for candidate in dist.distributed_c10d._world.pg_map:
        for device in candidate._device_types:
            backend = candidate._get_backend(device)
            if getattr(backend, "wrapped_pg", backend) is group:
                return candidate
    raise LookupError("a collective's backend belongs to no process group")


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
