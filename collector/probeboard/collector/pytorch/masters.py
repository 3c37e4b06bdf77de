"""Finds each weight in what an optimizer steps: itself, a master copy, or part of a flat buffer.

Nothing here starts a collective, or imports a training stack.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from probeboard.collector.pytorch.shards import Shard
from probeboard.collector.recording.values import Sharding
from probeboard.core.training_stacks import FLAT_PLACEMENT


class Held(NamedTuple):
    """What this rank's optimizer has of one weight."""

    parameter: torch.Tensor  # the model's
    master: torch.Tensor  # what the optimizer steps
    group: int  # counted through all the optimizers of a chain
    # The rest is for a master that is flat.
    elements: slice | None = None  # of the master. It is empty if other ranks have all the weight
    shape: tuple[int, ...] = ()  # of the whole weight
    first: int | None = None  # the flat index of those elements in it, if ranks share weights out
    owner: tuple[torch.nn.Module, str] | None = None  # where the parameter is a flat buffer too

    @property
    def is_empty(self) -> bool:
        if self.elements is not None:
            return bool(self.elements.start == self.elements.stop)
        return not torch.nn.parameter.is_lazy(self.master) and not self.master.numel()

    @property
    def is_whole(self) -> bool:
        elements = self.elements
        return elements is None or elements.stop - elements.start == math.prod(self.shape)

    @property
    def weight(self) -> torch.Tensor:
        return self.part_of(self.master)

    @property
    def gradient(self) -> torch.Tensor | None:
        # Transformer Engine's optimizers take a gradient of another dtype under this name.
        gradient = getattr(self.master, "decoupled_grad", self.master.grad)
        return None if gradient is None else self.part_of(gradient)

    def state(self, optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
        """What the optimizer keeps from earlier steps, such as Adam's moments."""
        kept = optimizer.state.get(self.master, {})
        return {
            name: self.part_of(value) if value.ndim else value
            for name, value in kept.items()
            if isinstance(value, torch.Tensor)
            and (self.elements is None or value.shape in ((), self.master.shape))
        }

    def part_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """Of the master, or of a tensor that is laid out like it."""
        if self.elements is None:
            return tensor
        part = tensor.detach()[self.elements]
        return part.view(self.shape) if len(part) == math.prod(self.shape) else part

    def placed(self, part: torch.Tensor | None) -> Shard | torch.Tensor | None:
        """With its place in the whole weight, so that the ranks' sketches add up."""
        if part is None or self.first is None or (not part.ndim and self.shape):
            return part
        whole, offset = self.shape, (0,) * part.ndim
        if tuple(part.shape) != whole:
            whole, offset = (math.prod(self.shape),), (self.first,)
        return Shard(part, Sharding((FLAT_PLACEMENT,), (), (), whole, offset), False)


def inner_optimizers(optimizer: Any) -> list[torch.optim.Optimizer]:
    """Those that do the arithmetic. Accelerate, Lightning, DeepSpeed and Megatron wrap them."""
    return [layers[-1] for layers in _chains(optimizer, ())]


def held_weights(optimizer: Any) -> list[Held]:
    """Of an optimizer or any wrapper of one."""
    found: list[Held] = []
    groups = 0
    for *wrappers, inner in _chains(optimizer, ()):
        mapped = [held for wrapper in wrappers for held in _masters_of(wrapper)]
        masters = {id(held.master) for held in mapped}
        for number, group in enumerate(inner.param_groups):
            for parameter in group["params"]:
                mapped += [] if id(parameter) in masters else held_in(parameter, number)
        found += [held._replace(group=groups + held.group) for held in mapped]
        groups += len(inner.param_groups)
    return found


def held_in(parameter: Any, group: int) -> list[Held]:
    """FSDP1 lays many weights end to end in one parameter."""
    if not hasattr(parameter, "_shard_param_infos"):
        return [Held(parameter, parameter, group)]
    weights = zip(parameter._param_infos, parameter._shapes, parameter._shard_param_infos)
    return [
        Held(
            parameter,
            parameter,
            group,
            slice(start, start + size),
            tuple(shape),
            first,
            (weight.module, weight.param_name),
        )
        for weight, shape, (is_held, start, size, first, *_) in weights
        if is_held
    ]


def _chains(optimizer: Any, outer: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """Each runs from the outermost wrapper to one of torch's optimizers."""
    if (chained := getattr(optimizer, "chained_optimizers", None)) is not None:
        for member in chained:
            yield from _chains(member, (*outer, optimizer))
    elif (inner := getattr(optimizer, "optimizer", None)) is not None and inner is not optimizer:
        yield from _chains(inner, (*outer, optimizer))
    elif isinstance(optimizer, torch.optim.Optimizer):
        yield (*outer, optimizer)


def _masters_of(wrapper: Any) -> list[Held]:
    own = vars(wrapper)  # some wrappers pass other names on to what they wrap
    for name, read in _LAYOUTS.items():
        if name in own:
            found = list(read(wrapper))
            if all(one.is_whole for one in found):
                return [one._replace(first=None) for one in found]  # this rank is alone
            return found
    return []


def _run(
    parameter: torch.Tensor, master: torch.Tensor, group: int, at: int, first: int, count: int
) -> Held:
    """`count` elements of the weight, from its `first`, lie at `at` in the master."""
    shape = tuple(getattr(parameter, "ds_shape", parameter.shape))
    return Held(parameter, master, group, slice(at, at + count), shape, first)


def _zero_fragments(weights: list[list[Any]], masters: list[torch.Tensor]) -> Iterator[Held]:
    """ZeRO 1 and 2 lay each group end to end, and give each rank one stretch of it."""
    for group, (parameters, master) in enumerate(zip(weights, masters)):
        for parameter in parameters:
            if (fragment := parameter._hp_mapping) is None:
                yield _run(parameter, master, group, 0, 0, 0)
            else:
                own, whole = fragment.hp_fragment_address, fragment.lp_fragment_address
                yield _run(parameter, master, group, own.start, whole.start, own.numel)


def _zero_3(wrapper: Any) -> Iterator[Held]:
    """Each rank has an equal stretch of every weight. The last ones end in padding."""
    for number, master in enumerate(wrapper.fp32_partitioned_groups_flat):
        at, group = 0, wrapper.sub_group_to_group_id[number]
        for parameter in wrapper.fp16_groups[number]:
            size = parameter.partition_numel()
            first = size * dist.get_rank(parameter.ds_process_group)
            count = min(max(parameter.ds_numel - first, 0), size)
            yield _run(parameter, master, group, at, first, count)
            at += size


def _flat_copies(wrapper: Any) -> Iterator[Held]:
    for group, (weights, master) in enumerate(zip(wrapper.fp16_groups, wrapper.fp32_groups_flat)):
        starts = accumulate((one.numel() for one in weights), initial=0)
        for parameter, at in zip(weights, starts):
            yield _run(parameter, master, group, at, 0, parameter.numel())


def _copies(weights: list[list[Any]], masters: list[list[Any]]) -> Iterator[Held]:
    for group, both in enumerate(zip(weights, masters)):
        yield from (Held(parameter, master, group) for parameter, master in zip(*both))


def _megatron_shards(wrapper: Any) -> Iterator[Held]:
    """The distributed optimizer cuts each bucket evenly, and steps a tensor for each weight."""
    masters: dict[int, tuple[torch.Tensor, int]] = {}
    for weights, shards in (
        (wrapper.model_fp32_groups, wrapper.shard_fp32_groups),
        (wrapper.model_float16_groups, wrapper.shard_float16_groups),  # stepped if it has no copy
        (wrapper.model_float16_groups, wrapper.shard_fp32_from_float16_groups),
    ):
        for held in _copies(weights, shards):
            if held.master is not None:
                masters[id(held.parameter)] = held.master, held.group
    for parameter in (one for buffer in wrapper.buffers for one in buffer.param_index_map):
        if id(parameter) in masters:
            span = wrapper._get_model_param_range_map(parameter)["param"]
            yield _run(parameter, *masters[id(parameter)], 0, span.start, span.size)
        else:
            yield _run(parameter, parameter.new_empty(0, dtype=torch.float32), 0, 0, 0, 0)


# By an attribute that only that kind of wrapper has.
_LAYOUTS: dict[str, Callable[[Any], Iterator[Held]]] = {
    "single_partition_of_fp32_groups": lambda zero: _zero_fragments(
        zero.bit16_groups, zero.single_partition_of_fp32_groups
    ),
    "fp32_groups_flat_partition": lambda bf16: _zero_fragments(
        bf16.bf16_groups, bf16.fp32_groups_flat_partition
    ),
    "fp32_partitioned_groups_flat": _zero_3,
    "fp32_groups_flat": _flat_copies,
    "fp32_groups": lambda fp16: _copies(fp16.fp16_groups, fp16.fp32_groups),
    "shard_fp32_groups": _megatron_shards,
    "fp32_from_float16_groups": lambda mixed: _copies(
        mixed.float16_groups, mixed.fp32_from_float16_groups
    ),
}
