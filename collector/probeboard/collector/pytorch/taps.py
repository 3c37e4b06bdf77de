"""Records module boundaries inside `torch.compile`, by operators that are compiled in with them.

A tap makes the compiler store a value that it might have kept inside a fused kernel. That can
change the bits, and hide a fault of the fusion. So a compiled module first runs without taps, and
the capture says how far the two results are apart.
"""

from __future__ import annotations

import copy
import linecache
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op
from torch.overrides import TorchFunctionMode

from probeboard.collector.experiments.plan import host_values
from probeboard.collector.experiments.substitution import relative_error
from probeboard.collector.pytorch import compiler, quantized, surgery
from probeboard.collector.pytorch.backward import Backward
from probeboard.collector.pytorch.context import Context
from probeboard.collector.pytorch.parameters import state_of
from probeboard.collector.pytorch.tensors import TorchReader
from probeboard.collector.recording import values
from probeboard.collector.recording.calls import BACKWARD, INPUT, MODULE, OUTPUT, PARAMETER, Call
from probeboard.core import dtypes
from probeboard.core.capture import NONE
from probeboard.core.masking import mask_source
from probeboard.core.warnings import Notice

# A module's number is a tensor, so that layers which share their compiled code go on sharing it.
_SITE = "_probeboard_site"
_TRACKED = "\t"  # before the key of a tensor that requires a gradient
_ENTER, _LEAVE, _ARRIVES, _DEPARTS = range(4)
_FUSION_ROUNDINGS, _FLOAT32_NOISE = 8.0, 1e-4  # what other kernels may do to a model's result

_active: Taps | None = None
_Leaves = list[tuple[str, torch.Tensor]]


def _note(tensors: list[torch.Tensor], number: torch.Tensor, event: int, keys: str) -> torch.Tensor:
    """`number` is a module's as it is entered, and then that of its call, which this returns."""
    # The compiler reuses its buffers, so the same object need not be the same value.
    leaves = [
        (key.removeprefix(_TRACKED), tensor.detach().requires_grad_(key.startswith(_TRACKED)))
        for key, tensor in zip(keys.split("\n"), tensors)
    ]
    call = _active.observe(event, int(number), leaves) if _active else None
    return torch.tensor(-1 if call is None else call, device="cpu")


def _fork(tensor: torch.Tensor, call: torch.Tensor, event: int, key: str) -> torch.Tensor:
    """A copy, whose gradient is noted."""
    return tensor.clone()


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.label = inputs[2:]


def _note_gradient(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
    note([gradient], ctx.saved_tensors[0], *ctx.label)
    return gradient, None, None, None


note = torch.library.custom_op(
    "probeboard::note",
    _note,
    mutates_args=(),
    schema="(Tensor[] tensors, Tensor number, int event, str keys) -> Tensor",
)
note.register_fake(lambda tensors, number, event, keys: torch.empty_like(number))
_register_effectful_op(torch.ops.probeboard.note.default, _EffectType.ORDERED)
fork = torch.library.custom_op(
    "probeboard::fork",
    _fork,
    mutates_args=(),
    schema="(Tensor tensor, Tensor call, int event, str key) -> Tensor",
)
fork.register_fake(lambda tensor, call, event, key: torch.empty_like(tensor))
fork.register_autograd(_note_gradient, setup_context=_remember)


def call_tapped(
    plain_call: Callable[..., Any], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Dynamo traces this. Where a graph breaks inside the module, it runs as it is."""
    site = getattr(module, _SITE, None)
    if site is None or (compiler.is_tracing() and _is_in_subgraph()):
        return plain_call(module, *args, **kwargs)
    call, args, kwargs = _enter(site, args, kwargs, getattr(module, "inplace", False) is True)
    return _leave(call, plain_call(module, *args, **kwargs))


def _enter(
    site: torch.Tensor, args: tuple[Any, ...], kwargs: dict[str, Any], is_in_place: bool
) -> tuple[torch.Tensor, tuple[Any, ...], dict[str, Any]]:
    call = _noted(_tensors_in("", args) + _tensors_in("", kwargs), site, _ENTER)
    if is_in_place:  # its caller may count on the write
        return call, args, kwargs
    forked = _forked([*enumerate(args), *kwargs.items()], call, _DEPARTS)
    return call, tuple(forked[: len(args)]), dict(zip(kwargs, forked[len(args) :]))


def _leave(call: torch.Tensor, result: Any) -> Any:
    _noted(_tensors_in("" if isinstance(result, tuple) else "0", result), call, _LEAVE)
    if type(result) is tuple:
        return tuple(_forked(list(enumerate(result)), call, _ARRIVES))
    return _forked([(0, result)], call, _ARRIVES)[0]


def _noted(leaves: _Leaves, number: torch.Tensor, event: int) -> torch.Tensor:
    keys = "\n".join([_TRACKED + key if one.requires_grad else key for key, one in leaves])
    call: torch.Tensor = note([tensor.detach() for _, tensor in leaves], number, event, keys)
    return call


def _forked(items: list[tuple[Any, Any]], call: torch.Tensor, event: int) -> list[Any]:
    """A tensor that is passed twice stays one tensor."""
    forks: list[Any] = []
    for place, (key, value) in enumerate(items):
        if isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled():
            same = [forks[at] for at in range(place) if items[at][1] is value]
            value = same[0] if same else fork(value, call, event, str(key))
        forks.append(value)
    return forks


def _tensors_in(key: str, value: Any) -> _Leaves:
    """By the recorder's keys, in code that dynamo can trace."""
    if isinstance(value, torch.Tensor):
        return [(key, value)]
    members: list[tuple[Any, Any]] = []
    if isinstance(value, dict):
        members = list(value.items())
    elif isinstance(value, (tuple, list)):
        members = list(zip(getattr(value, "_fields", range(len(value))), value))
    leaves: _Leaves = []
    for name, member in members:
        leaves += _tensors_in(f"{key}.{name}" if key else str(name), member)
    return leaves


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_in_subgraph() -> bool:
    """That of checkpointing or of control flow, where an operator may have no effect."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return InstructionTranslator.current_tx().output.current_tracer.parent is not None


class _Tapped(TorchFunctionMode):
    """It does nothing. Dynamo guards on the modes, and so keeps tapped and untapped code apart."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


class Taps:
    def __init__(self, context: Context, backward: Backward) -> None:
        self._context, self._recorder, self._backward = context, context.recorder, backward
        self._sites = list(context.modules.values())
        self._mode = _Tapped()
        self._calls: list[Call] = []
        self._open: list[Call] = []
        self._stacks: dict[Any, int] = {}
        self._differentiating: dict[Call, Call] = {}  # by forward call
        self._awaited: set[Call] = set()  # forward calls from which a gradient is yet to depart
        self._compared: set[int] = set()  # the modules that have run without taps

    def attach(self) -> None:
        global _active
        for number, (_, module) in enumerate(self._sites):
            vars(module)[_SITE] = torch.tensor(number, device="cpu")
        # Between graphs dynamo would compile these, once for each module.
        compiler.exempt(call_tapped, _enter, _leave, _noted, _forked, _tensors_in)
        compiler.exempt(_Tapped.__torch_function__)
        _active, self._backward.leaving_compiled = self, self._close_finished
        self._switch(True)

    def detach(self) -> None:
        global _active
        _active = None
        self._switch(False)
        for _, module in self._sites:
            vars(module).pop(_SITE, None)

    def observe(self, event: int, number: int, leaves: _Leaves) -> int | None:
        action = (self._enter, self._leave, self._arrive, self._depart)[event]
        return self._context.observe(action, number, leaves) if number >= 0 else None

    def finish_pass(self) -> None:
        for forward in list(self._differentiating)[::-1]:
            self._close(forward)

    def finish(self) -> None:
        if self._calls and not self._compared:
            self._recorder.notices.warn(Notice.TAPS_NOT_COMPARED())

    def run_compared(
        self, module: torch.nn.Module, run: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        """Call a compiled module. Its first call in a step is also made without taps."""
        if id(module) in self._compared or self._context.is_in_backward():
            return run(module, *args, **kwargs)
        self._compared.add(id(module))
        untapped = self._untapped(module, run, args, kwargs)
        result = run(module, *args, **kwargs)
        self._context.observe(self._compare, module, untapped, _tensors_in("0", result))
        return result

    def _switch(self, on: bool) -> None:
        compiler.call_tapped = call_tapped if on else None
        compiler.switch_function_mode(self._mode, on)

    def _untapped(
        self, module: torch.nn.Module, run: Callable[..., Any], args: Any, kwargs: Any
    ) -> _Leaves:
        """On copies of the arguments, and with the buffers and the random state put back."""
        thread = self._context.thread
        with ExitStack() as undo:
            undo.callback(setattr, thread, "is_observing", thread.is_observing)
            thread.is_observing = True
            undo.callback(self._switch, True)
            self._switch(False)
            undo.enter_context(surgery.same_random_numbers([module]))
            for buffer in module.buffers():
                undo.callback(surgery.overwrite, buffer, buffer.detach().clone())
            with _CopyingGraphs():
                args, kwargs = copy.deepcopy((args, kwargs))
            result = run(module, *args, **kwargs)
            return [(key, one.detach().clone()) for key, one in _tensors_in("0", result)]

    def _compare(self, module: torch.nn.Module, untapped: _Leaves, tapped: _Leaves) -> None:
        reader, worst = TorchReader(), 0.0
        roundoff = max((_roundoff(one) for _, one in tapped), default=0.0)
        roundoff = max([roundoff, *map(_roundoff, module.parameters())])
        for (_, plain), (_, other) in zip(untapped, tapped):
            arrays = host_values(reader, other), host_values(reader, plain)
            if arrays[0] is not None and arrays[1] is not None:
                is_alike = plain.shape == other.shape
                worst = max(worst, relative_error(arrays[0], arrays[1]) if is_alike else math.inf)
        is_beyond = worst > max(_FUSION_ROUNDINGS * roundoff, _FLOAT32_NOISE)
        notice = Notice.TAPS_HID if is_beyond else Notice.TAPS_CHANGED
        name = self._context.modules[id(module)][0] or "the model"
        text = notice(module=name, error=worst) if worst else Notice.TAPS_HARMLESS()
        self._recorder.notices.warn(text, gap=is_beyond)

    def _enter(self, site: int, leaves: _Leaves) -> int | None:
        context, recorder, (path, module) = self._context, self._recorder, self._sites[site]
        call = Call(MODULE, type(module).__name__, module=path)
        context.situate(call)
        if self._open:
            call.parent = self._open[-1]
        call.stack = self._stack_of(module, call.parent.stack if call.parent else NONE)
        if any(tensor.requires_grad and "." not in key for key, tensor in leaves):
            self._awaited.add(call)
        context.count_call(call, module)
        recorder.add(recorder.begin(call), INPUT, [*leaves, *values.settings(module)])
        recorder.add(call, PARAMETER, [*state_of(module), *quantized.packed_state(module)])
        self._open.append(call)
        self._calls.append(call)
        return len(self._calls) - 1

    def _leave(self, number: int, leaves: _Leaves) -> None:
        call = self._calls[number]
        while self._open.pop() is not call:  # an exception ended those
            pass
        self._recorder.add(call, OUTPUT, leaves)
        self._recorder.end(call)

    def _arrive(self, number: int, leaves: _Leaves) -> None:
        self._recorder.add(self._begin_backward(self._calls[number]), INPUT, leaves)

    def _depart(self, number: int, leaves: _Leaves) -> None:
        self._recorder.add(self._begin_backward(self._calls[number]), OUTPUT, leaves)
        self._awaited.discard(self._calls[number])

    def _close_finished(self) -> None:
        for forward in list(self._differentiating)[::-1]:
            if forward not in self._awaited:
                self._close(forward)

    def _begin_backward(self, forward: Call) -> Call:
        """Autograd has left every call that does not hold this one."""
        holders = list(_holders(forward))
        for other in list(self._differentiating)[::-1]:
            if other is not forward and other not in holders:
                self._close(other)
        if forward not in self._differentiating:
            call = Call(MODULE, forward.operator, BACKWARD, forward.module, twin=forward)
            outer = [self._differentiating[one] for one in holders if one in self._differentiating]
            call.parent = next(iter(outer or self._context.differentiating[-1:]), None)
            call.stack, call.micro_step = forward.stack, forward.micro_step
            self._differentiating[forward] = self._recorder.begin(call)
            self._backward.latest[forward.module] = call
        return self._differentiating[forward]

    def _close(self, forward: Call) -> None:
        self._recorder.end(self._differentiating.pop(forward))

    def _stack_of(self, module: torch.nn.Module, outer: int) -> int:
        """The real stack is of generated code, so the module's `forward` stands for it."""
        code = getattr(type(module).forward, "__code__", None)
        if code is not None and (code, outer) not in self._stacks:
            line = mask_source(linecache.getline(code.co_filename, code.co_firstlineno).strip())
            frame = [code.co_filename, code.co_firstlineno, code.co_name, line]
            self._stacks[code, outer] = self._recorder.rows.add("stacks", [outer, [frame]])
        return self._stacks.get((code, outer), outer)


class _CopyingGraphs(TorchFunctionMode):
    """Lets `deepcopy` take tensors that autograd made, as those in a KV cache are."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__:
            return args[0].clone()
        return func(*args, **(kwargs or {}))


def _holders(call: Call) -> Iterator[Call]:
    while call.parent is not None:
        yield (call := call.parent)


def _roundoff(tensor: torch.Tensor) -> float:
    return dtypes.float_format(dtypes.normalise(str(tensor.dtype))).roundoff
