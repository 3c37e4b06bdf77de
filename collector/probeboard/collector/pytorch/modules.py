"""Records module calls by wrapping `Module.__call__`, as torch.fx does.

Hooks would be copied and pickled with the model, would turn off `TransformerEncoderLayer`'s fast
path, and would miss the end of a call that checkpointing cuts short.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.utils.hooks import RemovableHandle

from probeboard.collector.experiments.substitution import Crossing
from probeboard.collector.pytorch import compiler, quantized
from probeboard.collector.pytorch.backward import Backward
from probeboard.collector.pytorch.context import Context
from probeboard.collector.pytorch.operators import Operators
from probeboard.collector.pytorch.parameters import (
    Gradients,
    has_gathering_hooks,
    has_main_grad,
    state_of,
)
from probeboard.collector.recording import values
from probeboard.collector.recording.backward import Start
from probeboard.collector.recording.calls import INPUT, MODULE, OUTPUT, PARAMETER, Call
from probeboard.collector.recording.context import OpenModule, Zone
from probeboard.collector.recording.recorder import Leaves
from probeboard.core.warnings import Notice

if TYPE_CHECKING:
    from probeboard.collector.pytorch.taps import Taps

# In inference they take a fused path, with other bits, unless a function mode is in force.
_FUSED_IN_INFERENCE = (
    torch.nn.MultiheadAttention,
    torch.nn.TransformerEncoderLayer,
    torch.nn.TransformerEncoder,
)

_attached: list[Modules] = []
_plain_call: Any = torch.nn.Module.__call__


def call_module(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """One function for all sessions and steps, or torch.compile would recompile for each."""
    if not (compiler.is_tracing() or compiler.is_intercepting()):
        for modules in _attached:
            if id(module) in modules.known:
                return modules.run(module, args, kwargs)
    elif compiler.call_tapped is not None:
        return compiler.call_tapped(_plain_call, module, args, kwargs)
    return _plain_call(module, *args, **kwargs)


class _Running(NamedTuple):
    call: Call
    start: Start | None
    hides_operators: bool
    taken: Leaves  # its inputs and its weights
    after_pre_hooks: RemovableHandle | None
    crossing: Crossing | None  # in an experiment


class Modules:
    def __init__(
        self,
        context: Context,
        backward: Backward,
        gradients: Gradients,
        operators: Operators | None,
        taps: Taps | None,
    ) -> None:
        self.known = context.modules
        self._context = context
        self._recorder = context.recorder
        self._backward = backward
        self._gradients = gradients
        self._operators = operators
        self._taps = taps

    def attach(self) -> None:
        global _plain_call
        if not _attached and torch.nn.Module.__call__ is not call_module:
            _plain_call = torch.nn.Module.__call__
            torch.nn.Module.__call__ = call_module  # type: ignore[method-assign]
        _attached.append(self)

    def detach(self) -> None:
        if self in _attached:
            _attached.remove(self)
        if not _attached and torch.nn.Module.__call__ is call_module:
            torch.nn.Module.__call__ = _plain_call  # type: ignore[method-assign]

    def run(self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        context, thread, operators = self._context, self._context.thread, self._operators
        was_updating, thread.is_updating = thread.is_updating, False  # as in an optimizer's closure
        running = context.observe(self._begin, module, args, kwargs)
        if running is None:
            thread.is_updating = was_updating
            return _plain_call(module, *args, **kwargs)
        was_hiding, thread.hides_operators = thread.hides_operators, running.hides_operators
        thread.open.append(OpenModule(running.call, module, sys._getframe()))
        # Modes are per thread, so ours may be missing here.
        was_on = operators is not None and operators.switch(not running.hides_operators)
        if running.crossing is not None:
            args, kwargs = running.crossing.args, running.crossing.kwargs
        try:
            if self._taps is not None and compiler.is_compiled(module):
                result = self._taps.run_compared(module, _plain_call, args, kwargs)
            else:
                result = _plain_call(module, *args, **kwargs)
        except BaseException:
            context.observe(self._recorder.end, running.call)
            if running.crossing is not None:
                running.crossing.abandon()
            raise
        finally:
            if operators is not None and was_on == running.hides_operators:
                operators.switch(was_on)
            if running.after_pre_hooks is not None:
                running.after_pre_hooks.remove()
            thread.open.pop()
            thread.hides_operators, thread.is_updating = was_hiding, was_updating
        substituted = context.observe(self._end, running, result)
        return result if substituted is None else substituted

    def _begin(
        self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Running | None:
        recorder, path = self._recorder, self.known[id(module)][0]
        call = Call(MODULE, type(module).__name__, module=path, function=module.forward)
        if self._context.situate(call) is Zone.COMPILED:
            return None
        self._context.count_call(call, module)
        inputs = recorder.add(recorder.begin(call), INPUT, [*enumerate(args), *kwargs.items()])
        recorder.add(call, INPUT, values.settings(module))
        substitution = recorder.substitution
        crossing = substitution.enter(call, inputs, args, kwargs) if substitution else None
        inputs = list(crossing.inputs) if crossing else inputs
        start = self._backward.before([one for one in inputs if not has_main_grad(one[1])])
        handle = None
        if has_gathering_hooks(module):
            hook = self._context.hook(self._add_weights_once_gathered, call, inputs)
            handle = module.register_forward_pre_hook(hook)
        else:
            self._add_weights(call, inputs, module)
        return _Running(call, start, self._must_hide_operators(module), inputs, handle, crossing)

    def _add_weights_once_gathered(
        self, call: Call, taken: Leaves, module: torch.nn.Module, _: object
    ) -> None:
        opened = self._context.thread.open
        if opened and opened[-1].call is call:  # not another thread's call, nor a recursive one
            self._add_weights(call, taken, module)

    def _add_weights(self, call: Call, taken: Leaves, module: torch.nn.Module) -> None:
        state = [*state_of(module), *quantized.packed_state(module)]
        if self._taps is not None and compiler.is_compiled(module):
            state = [one for one in state if "." not in one[0]]  # its children show their own
        taken += self._recorder.add(call, PARAMETER, state)
        self._gradients.watch(self.known[id(module)][0], module)

    def _end(self, running: _Running, result: object) -> object:
        outputs = self._recorder.add(running.call, OUTPUT, values.results(result))
        self._backward.after(running.call, running.start, outputs)
        self._gradients.watch_results(running.taken, outputs)
        self._recorder.end(running.call)
        return running.crossing and running.crossing.leave(result, outputs)

    def _must_hide_operators(self, module: torch.nn.Module) -> bool:
        warn = self._recorder.notices.warn
        if self._context.thread.hides_operators or quantized.packs_weights(module):
            return True
        if compiler.is_compiled(module):
            warn(compiler.unseen(self._recorder.options))
            return True
        if isinstance(module, torch.jit.ScriptModule):
            warn(Notice.INSIDE_TORCHSCRIPT())
        if self._recorder.options.level != "op" or module.training:
            return False
        if not isinstance(module, _FUSED_IN_INFERENCE) or (
            torch.is_grad_enabled() and any(one.requires_grad for one in module.parameters())
        ):
            return False
        warn(Notice.INSIDE_FUSED_PATH(module=type(module).__name__))
        return True
