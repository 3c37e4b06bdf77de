"""What an experiment does to MindSpore's tensors. `experiments.plan.Surgery` describes each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mindspore as ms
import numpy as np
from numpy.typing import NDArray

from probeboard.collector.mindspore.parameters import state_of

CAN_TAP = False


def named_modules(model: ms.nn.Cell, prefix: str) -> Iterable[tuple[str, Any]]:
    return model.cells_and_names(name_prefix=prefix)  # type: ignore[no-any-return]


def weights_of(module: ms.nn.Cell) -> Iterable[ms.Tensor]:
    return (tensor for _, tensor in state_of(module))


def is_plain(tensor: Any) -> bool:
    return not isinstance(tensor, ms.Parameter)


def like(tensor: ms.Tensor, array: NDArray[Any]) -> ms.Tensor:
    return ms.Tensor(np.array(array).reshape(tensor.shape)).astype(tensor.dtype)


def equal(first: ms.Tensor, second: ms.Tensor) -> bool:
    return bool(first.shape == second.shape and first.get_bytes() == second.get_bytes())


def stand_in(tensor: ms.Tensor, values: ms.Tensor) -> ms.Tensor:
    """A choice, and not `tensor + (values - tensor)`, which would round and would keep a NaN."""
    if not tensor.is_floating_point():
        return values
    zero = tensor - ms.ops.stop_gradient(tensor)
    return values + ms.ops.select(ms.ops.isfinite(tensor), zero, ms.ops.zeros_like(values))


def overwrite(tensor: ms.Tensor, values: ms.Tensor) -> None:
    if isinstance(tensor, ms.Parameter):
        tensor.set_data(values)
    else:
        ms.ops.stop_gradient(tensor).copy_(values)


def write_back(tensor: ms.Tensor, stand_in: ms.Tensor) -> None:
    tensor.copy_(stand_in)


def fit_inputs(model: ms.nn.Cell) -> None:
    weights = [one for one in model.get_parameters() if one.is_floating_point()]

    def fit(value: Any) -> Any:
        is_float = isinstance(value, ms.Tensor) and value.is_floating_point()
        return value.astype(weights[0].dtype) if is_float and weights else value

    model.register_forward_pre_hook(lambda _, arguments: tuple(map(fit, arguments)))


def state_of_models(models: Sequence[ms.nn.Cell]) -> Iterable[ms.Tensor]:
    cells = (cell for model in models for _, cell in model.cells_and_names())
    tensors = {id(one): one for cell in cells for one in weights_of(cell)}.values()
    return [one.init_data() if one.has_init else one for one in tensors]


@contextmanager
def undone(models: Sequence[ms.nn.Cell]) -> Iterator[None]:
    state = ms.get_rng_state()
    try:
        yield
    finally:
        ms.set_rng_state(state)
