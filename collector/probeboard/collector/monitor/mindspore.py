"""A MindSpore network and its optimizer, as the monitor reads them in PyNative mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import mint, nn, ops
from numpy.typing import NDArray

from probeboard.collector.errors import OptionError
from probeboard.collector.mindspore import internals
from probeboard.collector.mindspore.parameters import is_optimizer
from probeboard.collector.monitor.training import Tensors, chosen_modules, tensors_in
from probeboard.collector.monitor.watch import Watch
from probeboard.collector.notices import Notices
from probeboard.collector.options import Patterns
from probeboard.collector.patches import Patches
from probeboard.core import dtypes
from probeboard.core.history import ParameterTraits, Quantity, sample_of

_MOMENTS = (
    ("moment1", "moments1", "moments", "exp_avg", "momentum_buf", "accum"),
    ("moment2", "moments2", "exp_avg_sq"),
)
_SETTINGS = ("beta1", "beta2", "eps", "momentum", "weight_decay", "loss_scale", "use_nesterov")


class Training:
    """It wraps `Cell.__call__`, which the graph compiler never reads, as it would a hook."""

    def __init__(
        self, models: Sequence[Any], optimizer: Any, patterns: Patterns | None, notices: Notices
    ) -> None:
        if not is_optimizer(optimizer):
            given = type(optimizer).__name__
            raise OptionError(f"optimizer is of type {given}. It must be a MindSpore optimizer.")
        self._models = models
        self._notices = notices
        self._optimizer = optimizer
        self._patterns = patterns
        cells: dict[str, Any] = {}
        for number, model in enumerate(models):
            cells.update(model.cells_and_names(name_prefix=str(number) if len(models) > 1 else ""))
        held = [
            (f"{path}.{key}" if path else key, parameter)
            for path, cell in cells.items()
            for key, parameter in cell._params.items()
            if parameter is not None
        ]
        if optimizer in models:  # as msprobe's gradient probe is given no network
            held = [(parameter.name, parameter) for parameter in optimizer.parameters]
        self._names = {id(parameter): name for name, parameter in reversed(held)}
        self._parameters = {name: one for name, one in held if self._names[id(one)] == name}
        weighted = {path: cell for path, cell in cells.items() if path and _has_weights(cell)}
        self._chosen = _paths_by_id(chosen_modules(cells, patterns, weighted))
        self._uncalled = _paths_by_id(weighted)
        self._dtypes: set[str] = set()
        self._patches = Patches()
        self._is_attached = False

    def attach(self, watch: Watch) -> None:
        self._watch, self._is_attached = watch, True
        watch.hooks.callback(self._detach)
        self._patches.wrap(nn.Cell, "__call__", self._watching_calls)

    def _detach(self) -> None:
        self._is_attached = False
        self._patches.restore()

    def observe(self, action: Callable[..., object], *args: Any) -> None:
        with internals.api._no_grad():
            self._notices.attempt(action, *args)

    def traits(self) -> dict[str, ParameterTraits]:
        groups = {id(one): number for number, group in enumerate(self._groups()) for one in group}
        return {
            name: ParameterTraits(dtypes.normalise(str(one.dtype)), one.shape, groups.get(id(one)))
            for name, one in self._parameters.items()
        }

    def weights(self, *, frozen: bool = False) -> Tensors:
        return {name: one for name, one in self._parameters.items() if frozen or one.requires_grad}

    def moments(self) -> tuple[Tensors, Tensors]:
        held = ([getattr(self._optimizer, key, None) for key in keys] for keys in _MOMENTS)
        first, second = (self._named(next(filter(None, found), ())) for found in held)
        return first, second

    def learning_rates(self) -> list[Any]:
        if hasattr(self._optimizer, "param_groups"):
            return [group["lr"] for group in self._optimizer.param_groups]
        rates = self._optimizer.get_lr()
        return list(rates) if isinstance(rates, tuple) else [rates]

    def optimizer_settings(self) -> dict[str, object]:
        optimizer = self._optimizer
        groups = getattr(optimizer, "param_groups", None)
        settings = (
            groups[0] if groups else {key: getattr(optimizer, key, None) for key in _SETTINGS}
        )
        plain = {key: _plain(value) for key, value in settings.items() if "param" not in key}
        return {**plain, "lr": _plain(self.learning_rates()[0]), "class": type(optimizer).__name__}

    def size(self, tensor: Any) -> int:
        return int(tensor.size)

    def norm(self, tensor: Any) -> Any:
        return ops.square(_flat(tensor)).sum().sqrt().reshape(1)

    def norms(self, tensors: Sequence[Any]) -> list[Any]:
        return list(map(self.norm, tensors))

    def samples(self, tensors: Sequence[Any]) -> list[Any]:
        samples = [_sample(tensor) for tensor in tensors if tensor.size]
        return [ops.cat(samples).copy()] if samples else []

    def norms_and_samples(self, tensors: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        return self.norms(tensors), self.samples(tensors)

    def fetch(self, parts: Sequence[Any]) -> NDArray[np.float32]:
        return np.array(ops.cat(list(parts)).asnumpy() if parts else (), np.float32)

    def _groups(self) -> list[Sequence[Any]]:
        """The parameters that share each of the learning rates."""
        optimizer = self._optimizer
        if hasattr(optimizer, "param_groups"):
            return [group["params"] for group in optimizer.param_groups]
        parameters = optimizer.parameters
        return [[one] for one in parameters] if optimizer.is_group_lr else [parameters]

    def _named(self, tensors: Sequence[Any]) -> Tensors:
        """Of what comes in the order of the optimizer's parameters."""
        return {
            self._names[id(parameter)]: tensor
            for parameter, tensor in zip(self._optimizer.parameters, tensors)
            if id(parameter) in self._names and isinstance(tensor, ms.Tensor)
        }

    def _watching_calls(self, call: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(call)
        def watched(cell: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._is_attached:
                return call(cell, *args, **kwargs)
            self._uncalled.pop(id(cell), None)
            is_training = internals.executor.requires_grad()
            if cell is self._optimizer:
                self.observe(self._before_update, *args, *kwargs.values())
            elif is_training and any(cell is model for model in self._models):
                self._watch.sees_forward = True
                self.observe(self._watch.begin, (args, kwargs))
            result = call(cell, *args, **kwargs)
            if cell is self._optimizer:
                self.observe(self._after_update)
            elif is_training and id(cell) in self._chosen and self._watch.is_recording:
                self._notices.attempt(self._on_output, self._chosen[id(cell)], result)
            return result

        return watched

    def _on_output(self, path: str, output: object) -> None:
        tensors = tensors_in(output, (ms.Tensor,))
        if (tensor := next((one for one in tensors if one.is_floating_point()), None)) is None:
            return
        self._dtypes.add(dtypes.normalise(str(tensor.dtype)))
        self.observe(self._watch.measure, Quantity.ACTIVATION, path, tensor)
        if self._patterns is not None:
            tensor.register_hook(partial(self._on_output_gradient, path))

    def _on_output_gradient(self, path: str, gradient: Any) -> Any:
        self.observe(self._watch.measure, Quantity.ACTIVATION_GRADIENT, path, gradient)
        return gradient

    def _before_update(self, gradients: Sequence[Any], *_: object) -> None:
        scale = float(getattr(self._optimizer, "loss_scale", 1.0))
        self._watch.before_update(self._named(gradients), scale=scale)

    def _after_update(self) -> None:
        if self._watch.sees_forward:
            self._watch.note(uncalled=list(self._uncalled.values()), dtypes=sorted(self._dtypes))
        self._watch.after_update()


attach = Training.attach


def _has_weights(cell: Any) -> bool:
    return next(cell.get_parameters(), None) is not None


def _paths_by_id(cells: dict[str, Any]) -> dict[int, str]:
    return {id(cell): path for path, cell in cells.items()}


def _flat(tensor: Any) -> Any:
    return tensor.astype(ms.float32).reshape(-1)


def _sample(tensor: Any) -> Any:
    """Through views, which cost a tenth of what a slice does."""
    chosen = sample_of(tensor.size)
    rows = mint.narrow(_flat(tensor), 0, 0, chosen.stop).reshape(-1, chosen.step)
    return mint.narrow(rows, 1, 0, 1).reshape(-1)


def _plain(value: object) -> object:
    is_number = isinstance(value, ms.Tensor) and value.size == 1
    return f"{float(value):.6g}" if is_number else value  # type: ignore[arg-type]
