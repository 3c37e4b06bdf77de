"""What an experiment does to torch's tensors. `experiments.plan.Surgery` describes each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.parameter import is_lazy
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._pytree import tree_map_only

from probeboard.collector.pytorch.parameters import state_of
from probeboard.collector.pytorch.quantized import packed_state

CAN_TAP = torch.__version__ >= "2.5"  # it compares as a version


def named_modules(model: torch.nn.Module, prefix: str) -> Iterable[tuple[str, Any]]:
    named: Iterable[tuple[str, Any]] = model.named_modules(prefix=prefix)
    return named


def weights_of(module: torch.nn.Module) -> Iterable[torch.Tensor]:
    return (tensor for _, tensor in (*state_of(module), *packed_state(module)))


def is_plain(tensor: Any) -> bool:
    is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return type(tensor) is torch.Tensor and is_dense


def like(tensor: torch.Tensor, array: NDArray[Any]) -> torch.Tensor:
    values = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return values.to(tensor.device, tensor.dtype).reshape(tensor.shape)


def equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and torch.equal(first.detach(), second.detach())


def stand_in(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A clone keeps the strides, and its backward hands the gradient on untouched."""
    with torch.set_grad_enabled(tensor.requires_grad):
        copy = tensor.clone()
    overwrite(copy, values)
    return copy


def overwrite(tensor: torch.Tensor, values: torch.Tensor) -> None:
    tensor.data.copy_(values)


def write_back(tensor: torch.Tensor, stand_in: torch.Tensor) -> None:
    if tensor.is_leaf and tensor.requires_grad:
        overwrite(tensor, stand_in.detach())
    else:
        tensor.copy_(stand_in)


def fit_inputs(model: torch.nn.Module) -> None:
    weights = [one for one in model.parameters() if one.is_floating_point()]

    def fit(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(
            weights[0].device, weights[0].dtype if tensor.is_floating_point() else None
        )

    if weights:
        model.register_forward_pre_hook(
            lambda _, *arguments: tree_map_only(torch.Tensor, fit, arguments), with_kwargs=True
        )


def state_of_models(models: Sequence[torch.nn.Module]) -> Iterable[torch.Tensor]:
    found: dict[int, torch.Tensor] = {}
    for module in (one for model in models for one in model.modules()):
        for held in (module._parameters, module._buffers, vars(module)):
            tensors = (one for one in held.values() if isinstance(one, torch.Tensor))
            found.update({id(part): part for one in tensors for part in _parts(one)})
    return found.values()


@contextmanager
def undone(models: Sequence[torch.nn.Module]) -> Iterator[None]:
    parameters = [one for model in models for one in model.parameters() if not is_lazy(one)]
    with ExitStack() as undo:
        undo.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        undo.enter_context(same_random_numbers(models))
        for one in parameters:
            undo.callback(one.requires_grad_, one.requires_grad)
            undo.callback(setattr, one, "grad", one.grad)
            if type(one) is torch.nn.Parameter:
                undo.callback(setattr, one, "data", one.data)
            one.grad = None if one.grad is None else one.grad.clone()
        stepped: set[torch.optim.Optimizer] = set()

        def before_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
            if optimizer not in stepped:
                stepped.add(optimizer)
                with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                    _set_state_aside(optimizer, undo)

        undo.callback(register_optimizer_step_pre_hook(before_step).remove)
        yield


@contextmanager
def same_random_numbers(models: Sequence[torch.nn.Module]) -> Iterator[None]:
    """What is drawn within is drawn again afterwards."""
    devices = {one.device for model in models for one in model.parameters()}
    with ExitStack() as undo:
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        for device in (one for one in devices if one.type not in ("cpu", "meta")):
            backend = getattr(torch, device.type)
            undo.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        yield


def _set_state_aside(optimizer: torch.optim.Optimizer, undo: ExitStack) -> None:
    """It steps with a copy."""
    undo.callback(setattr, optimizer, "state", optimizer.state)
    copies = {parameter: deepcopy(state) for parameter, state in optimizer.state.items()}
    optimizer.state = defaultdict(dict, copies)
    for group in optimizer.param_groups:
        undo.callback(group.update, dict(group))


def _parts(tensor: Any) -> Iterator[torch.Tensor]:
    """The plain tensors that hold its values, as for a quantized or a sharded one."""
    if hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            yield from _parts(getattr(tensor, name))
    elif not (is_lazy(tensor) or tensor.is_meta or tensor.is_inference()) and is_plain(tensor.data):
        yield tensor
