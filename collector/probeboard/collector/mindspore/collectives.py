"""Records collectives at their primitives, which all of MindSpore's interfaces to them reach."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import mindspore as ms
from mindspore import communication

from probeboard.collector.mindspore import naming
from probeboard.collector.mindspore.context import Context
from probeboard.collector.mindspore.internals import native
from probeboard.collector.patches import Patches
from probeboard.collector.recording.calls import INPUT, OPERATOR, OUTPUT, Call
from probeboard.core.warnings import Notice

# The operation as `torch.distributed` names it, and its pattern, by the primitives that do it.
_COLLECTIVES = {
    primitive: (operation, pattern)
    for operation, pattern, primitives in (
        ("all_reduce", "all", "AllReduce InnerCommAllReduce DistCommAllReduce"),
        ("all_gather", "all", "DistCommAllGather"),
        ("all_gather_into_tensor", "all", "AllGather InnerCommAllGather"),
        ("all_gather_into_tensor", "all", "DistCommAllGatherIntoTensor"),
        ("all_gather_into_tensor", "all", "DistCommAllGatherIntoTensorUneven"),
        ("reduce_scatter", "all", "DistCommReduceScatter"),
        ("reduce_scatter_tensor", "all", "ReduceScatter InnerCommReduceScatter"),
        ("reduce_scatter_tensor", "all", "DistCommReduceScatterTensor"),
        ("reduce_scatter_tensor", "all", "DistCommReduceScatterTensorUneven"),
        ("all_to_all", "all", "DistCommAllToAllV DistCommAllToAllVC"),
        ("all_to_all_single", "all", "AlltoAll AlltoAllV InnerCommAllToAllV"),
        ("all_to_all_single", "all", "DistCommAllToAllVSingle"),
        ("broadcast", "from_root", "Broadcast DistCommBroadcast"),
        ("scatter", "from_root", "CollectiveScatter DistCommScatter DistCommScatterTensor"),
        ("reduce", "to_root", "Reduce DistCommReduce"),
        ("gather", "to_root", "CollectiveGather DistCommGather DistCommGatherIntoTensor"),
        ("send", "send", "Send InnerCommIsend DistCommIsend"),
        ("recv", "receive", "Receive InnerCommIrecv DistCommIrecv"),
    )
    for primitive in primitives.split()
}
# What the primitives call each argument. The oldest take their tensors as `*args`.
_SENT = ("input", "input_list", "scatter_list", "args")
_BUFFER = ("other", "tensor_list", "gather_list")
_PEER = ("src", "dst", "root_rank", "src_rank", "dest_rank")
_REDUCTION = ("op_type", "op")


class Collectives:
    """A result that comes with a handle is read only after the script itself has waited for it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._recorder = context.recorder
        self._pending: dict[int, tuple[object, Call, object]] = {}  # by the id of the handle

    def wrap_all(self, patches: Patches) -> None:
        if communication.GlobalComm.INITED:
            for kind in naming.primitive_classes():
                patches.wrap(kind, "__call__", self._recording)
            patches.wrap(native.CommHandle, "wait", self._recording_wait)

    def finish(self) -> None:
        for _, call, _ in self._pending.values():
            self._recorder.notices.warn(Notice.HANDLE_NOT_AWAITED(operator=call.operator))
            self._recorder.end(call)
        self._pending.clear()

    def _recording(self, run: Callable[..., Any]) -> Callable[..., Any]:
        context, thread = self._context, self._context.thread

        @wraps(run, updated=())
        def recorded(primitive: Any, /, *args: Any, **kwargs: Any) -> Any:
            if primitive.name not in _COLLECTIVES:
                return run(primitive, *args, **kwargs)
            begun = context.observe(self._begin, run, primitive, args, kwargs)
            was_hiding, thread.hides_operators = thread.hides_operators, True
            try:
                result = run(primitive, *args, **kwargs)
            finally:
                thread.hides_operators = was_hiding
            if begun is not None:
                context.observe(self._returned, *begun, result)
            return result

        return recorded

    def _recording_wait(self, wait: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(handle: Any) -> Any:
            result = wait(handle)
            if id(handle) in self._pending:
                self._context.observe(self._complete, *self._pending.pop(id(handle))[1:])
            return result

        return recorded

    def _begin(
        self, run: Callable[..., Any], primitive: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Call, dict[str, Any], bool]:
        operation, pattern = _COLLECTIVES[primitive.name]
        bound = inspect.signature(run).bind(primitive, *args, **kwargs).arguments
        given = {**primitive.init_attrs, **bound}
        if "args" in given:
            given["args"] = args[0] if args else None
        ranks = communication.get_process_group_ranks(given["group"])
        peer = None if pattern == "all" else ranks[_first(given, _PEER)]
        call = Call(OPERATOR, f"Distributed.{operation}")
        call.communication = {
            "operation": operation,
            "pattern": pattern,
            "group": ranks,
            "peer": peer,
        }
        self._context.situate(call)
        self._recorder.begin(call)
        is_root = peer == communication.get_rank()
        if pattern != "receive" and (pattern != "from_root" or is_root):
            self._recorder.add(call, INPUT, [(0, _alone(_first(given, _SENT)))])
        if (reduction := _first(given, _REDUCTION)) is not None:
            self._recorder.add(call, INPUT, [("op", f"RedOpType.{reduction.upper()}")])
        self._recorder.place(call)  # ranks pair their calls by the order in which they began
        return call, given, pattern != "send" and (pattern != "to_root" or is_root)

    def _returned(self, call: Call, given: dict[str, Any], receives: bool, result: Any) -> None:
        if not receives:
            self._recorder.end(call)
            return
        has_handle = isinstance(result, tuple) and not isinstance(result[-1], ms.Tensor)
        received = _first(given, _BUFFER)
        if received is None:
            received = result[0] if has_handle else result
        if has_handle and given.get("async_op", True):
            self._pending[id(result[-1])] = result[-1], call, received
        else:
            self._complete(call, received)

    def _complete(self, call: Call, received: object) -> None:
        self._recorder.add(call, OUTPUT, [(0, _alone(received))])
        self._recorder.end(call)


def _alone(value: object) -> object:
    """`Broadcast` takes and gives its one tensor in a tuple."""
    return value[0] if isinstance(value, tuple) and len(value) == 1 else value


def _first(given: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((given[name] for name in names if name in given), None)
