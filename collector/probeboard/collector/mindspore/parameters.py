"""Records each parameter's gradient, and what an optimizer's step does with it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mindspore as ms
import numpy as np
from mindspore.experimental import optim

from probeboard.collector.mindspore.backward import Backward
from probeboard.collector.mindspore.context import Context
from probeboard.collector.recording import calls
from probeboard.collector.recording.calls import INPUT, OUTPUT, PARAMETER, Call

_SETTINGS = ("momentum", "beta1", "beta2", "eps", "use_nesterov", "nesterov", "loss_scale")
_Update = tuple[Call, str, ms.Parameter]


def is_optimizer(cell: object) -> bool:
    return isinstance(cell, (ms.nn.Optimizer, optim.Optimizer))


def state_of(cell: ms.nn.Cell) -> Iterator[tuple[str, ms.Tensor]]:
    """A cell's parameters and buffers, with those of its children if it is compiled whole."""
    is_graph = ms.get_context("mode") == ms.GRAPH_MODE
    is_opaque = is_graph or hasattr(cell.construct, "__wrapped_by_jit__")
    for path, holder in cell.cells_and_names() if is_opaque else [("", cell)]:
        for name, tensor in (*holder._params.items(), *getattr(holder, "_buffers", {}).items()):
            if tensor is not None:
                yield f"{path}.{name}" if path else name, tensor


def _owners(context: Context) -> Iterator[tuple[str, ms.nn.Cell, str, ms.Parameter]]:
    for path, cell in context.modules.values():
        if not is_optimizer(cell):
            for name, parameter in cell._params.items():
                yield path, cell, name, parameter


def record_gradients(context: Context, backward: Backward, weights: Any, result: Any) -> None:
    """From the result of a backward pass. Hooks on parameters would be compiled into graphs."""
    weights = [weights] if isinstance(weights, ms.Parameter) else list(weights or ())
    gradients = dict(zip(map(id, weights), _of_weights(result, len(weights))))
    found: dict[tuple[str, str], list[tuple[str, Any]]] = defaultdict(list)
    for path, cell, name, parameter in _owners(context):
        if id(parameter) in gradients:
            found[path, type(cell).__name__].append((name, gradients[id(parameter)]))
    for (path, kind), named in reversed(found.items()):
        call = context.recorder.begin(backward.gradients_call(path, kind))
        context.recorder.add(call, OUTPUT, named)
        context.recorder.end(call)


def _of_weights(result: Any, count: int) -> Sequence[Any]:
    """The gradients of the arguments, if they were asked for too, come first."""
    if not isinstance(result, (tuple, list)):
        return [result]
    is_pair = len(result) == 2 and (count == 1 or isinstance(result[1], (tuple, list)))
    return _of_weights(result[1], count) if is_pair else result


class Updates:
    """One call for each parameter that any optimizer steps."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._recorder = context.recorder

    @contextmanager
    def stepping(self, optimizer: Any, gradients: Any = (), *_: object) -> Iterator[None]:
        context, thread = self._context, self._context.thread
        was_updating, thread.is_updating = thread.is_updating, True  # one may wrap another
        is_wanted = not was_updating and calls.OPTIMIZER in self._recorder.options.phases
        updates = context.observe(self._before, optimizer, gradients) if is_wanted else None
        try:
            yield
        finally:
            thread.is_updating = was_updating
            context.observe(self._after, updates or [])

    def _before(self, optimizer: Any, gradients: Sequence[Any]) -> list[_Update]:
        owners: dict[int, tuple[str | None, str]] = {}
        for owner, _, key, parameter in _owners(self._context):
            owners.setdefault(id(parameter), (owner, key))
        updates = []
        for parameter, gradient, settings in zip(
            optimizer.parameters, gradients, _settings_by_parameter(optimizer)
        ):
            path, name = owners.get(id(parameter), (None, parameter.name))
            call = Call(calls.UPDATE, type(optimizer).__name__)
            self._context.situate(call)
            call.module, call.subject = path, f"{path}.{name}" if path else name
            self._recorder.add(self._recorder.begin(call), PARAMETER, [(name, parameter)])
            self._recorder.add(call, INPUT, [(f"{name}.grad", gradient), *settings.items()])
            updates.append((call, name, parameter))
        return updates

    def _after(self, updates: list[_Update]) -> None:
        for call, name, parameter in updates:
            self._recorder.add(call, OUTPUT, [(name, parameter)])
            self._recorder.end(call)


def _settings_by_parameter(optimizer: Any) -> Iterator[dict[str, object]]:
    if isinstance(optimizer, optim.Optimizer):
        for group in optimizer.param_groups:
            settings = {key: _plain(value) for key, value in group.items() if key != "params"}
            yield from [settings] * len(group["params"])
        return
    shared = {key: _plain(getattr(optimizer, key)) for key in _SETTINGS if hasattr(optimizer, key)}
    if "beta1" in shared:
        shared["betas"] = shared.pop("beta1"), shared.pop("beta2", None)
    own = {"lr": optimizer.get_lr(), "weight_decay": optimizer.get_weight_decay()}
    for at, decays in enumerate(optimizer.decay_flags):
        chosen = {key: one[at] if isinstance(one, tuple) else one for key, one in own.items()}
        if not decays:  # by default, no parameter with gamma or beta in its name does
            chosen["weight_decay"] = 0.0
        yield {**shared, **{key: _plain(value) for key, value in chosen.items()}}


def _plain(setting: Any) -> object:
    """MindSpore keeps numbers in float32. The shortest spelling gives back what the user wrote."""
    if isinstance(setting, ms.Tensor) and setting.size == 1:
        setting = np.asarray(setting.asnumpy()).reshape(-1)[0]
    return float(str(setting)) if isinstance(setting, np.floating) else setting
