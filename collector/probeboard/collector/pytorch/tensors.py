"""Reads torch's tensors of every kind, and leaves them as they were."""

from __future__ import annotations

import ctypes
import math
import sys
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from probeboard.collector.pytorch import quantized, shards, streams
from probeboard.collector.pytorch.device import DEVICE
from probeboard.collector.pytorch.shards import Shard
from probeboard.collector.recording.values import Constant, Traits, UnreadableError
from probeboard.collector.summaries import HOST, Elements
from probeboard.core.warnings import Clause

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "bfloat16": np.dtype(np.uint16),
    **{
        name: np.dtype(name)
        for name in (
            *("bool", "float16", "float32", "float64", "complex64", "complex128"),
            *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
        )
    },
}
_MAX_DENSE_ELEMENTS = 1 << 27  # of a sparse tensor that is filled in to be read
_NPU_BASE_FORMATS = (0, 1, 2, 30)  # NCHW, NHWC, ND and NCDHW
_Memory = ctypes.c_char * (1 << 46)  # one type for every size, as ctypes keeps each for ever
_is_transformed = torch._C._functorch.is_functorch_wrapped_tensor


class TorchReader:
    """Use it with `__torch_function__` turned off."""

    tensor_types: tuple[type, ...] = (torch.Tensor, Shard)

    def traits(self, tensor: Any) -> Traits:
        if type(tensor) not in _PLAIN_TYPES and (shard := shards.shard_of(tensor)):
            local = self.traits(shard.local)
            return local._replace(requires_grad=shard.requires_grad, sharding=shard.sharding)
        if quantized.is_quantized(tensor):
            return quantized.traits_of(tensor)
        if tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested:
            return _host_traits(tensor.dtype, tensor.shape, tensor.requires_grad, tensor.stride())
        dtype, device = _name(tensor.dtype), str(tensor.device)
        if tensor.is_nested:
            return Traits(dtype, (tensor.numel(),), tensor.requires_grad, None, device, "nested")
        shape = tuple(tensor.shape)
        if tensor.layout is not torch.strided:
            return Traits(dtype, shape, tensor.requires_grad, None, device, _name(tensor.layout))
        layout = _npu_format(tensor) if device.startswith("npu") else None
        return Traits(dtype, shape, tensor.requires_grad, tensor.stride(), device, layout)

    def elements(self, tensor: Any, traits: Traits) -> Elements | None:
        if 0 in traits.shape:
            return None
        if type(tensor) in _PLAIN_TYPES and _is_plain_memory(tensor, traits):
            return Elements(_host_view(tensor, traits), traits.dtype, HOST)
        if traits.device == "meta":
            raise UnreadableError(Clause.META_TENSORS())
        if shard := shards.shard_of(tensor):
            local = self.elements(shard.local, self.traits(shard.local))
            return local and local._replace(within=shard.within)
        if traits.quantization:
            dense = quantized.dequantized(tensor)
        else:
            dense = _dense(_unwrapped(tensor), traits)
        if traits.device != "cpu":
            return Elements(dense, traits.dtype, DEVICE)
        return Elements(DEVICE.to_host(dense), traits.dtype, HOST)

    def version(self, tensor: Any) -> int:
        try:
            return tensor._version  # type: ignore[no-any-return]
        except (AttributeError, RuntimeError):  # inference tensors have none
            return 0

    def constant(self, value: object) -> Constant | None:
        if isinstance(value, torch.Size):
            return Constant("setting", "torch.Size", str(list(value)))
        if isinstance(value, (torch.dtype, torch.device, torch.layout, torch.memory_format)):
            return Constant("context", f"torch.{type(value).__name__}", str(value))
        return None

    def random_state(self, device: str | None) -> bytes:
        read = getattr(getattr(torch, str(device).partition(":")[0], None), "get_rng_state", None)
        of_device = [read(device)] if read else []
        return b"".join(state.numpy().tobytes() for state in (torch.get_rng_state(), *of_device))


def flat_floats(tensor: torch.Tensor) -> NDArray[np.float32] | None:
    """A view of a plain, dense float32 tensor on the host. None for any other."""
    is_plain = type(tensor) in _PLAIN_TYPES and tensor.is_cpu and tensor.dtype is torch.float32
    if not (is_plain and tensor.layout is torch.strided and tensor.is_contiguous()):
        return None
    if (
        tensor.is_neg()
        or tensor.untyped_storage().nbytes() < tensor.nbytes
        or not tensor.data_ptr()
    ):
        return None
    memory: Any = _Memory.from_address(tensor.data_ptr())
    return np.ndarray(tensor.numel(), np.float32, memory)


@cache
def _name(constant: object) -> str:
    return str(constant).rpartition(".")[2]


@lru_cache(maxsize=4096)
def _host_traits(
    dtype: torch.dtype, shape: torch.Size, requires_grad: bool, strides: tuple[int, ...]
) -> Traits:
    return Traits(_name(dtype), tuple(shape), requires_grad, strides, "cpu")


def _is_plain_memory(tensor: torch.Tensor, traits: Traits) -> bool:
    dtype = _NUMPY_TYPES.get(traits.dtype)
    if dtype is None or traits.device != "cpu" or traits.layout is not None:
        return False
    return not (
        _is_transformed(tensor) or tensor.is_neg() or (dtype.kind == "c" and tensor.is_conj())
    )


def _host_view(tensor: torch.Tensor, traits: Traits) -> NDArray[Any]:
    """`Tensor.numpy` would forbid resizing the storage for ever after, which FSDP relies on."""
    dtype = _NUMPY_TYPES[traits.dtype]
    address, strides = _checked_place(tensor, traits, dtype.itemsize)
    memory: Any = _Memory.from_address(address)
    return np.ndarray(traits.shape, dtype, memory, 0, strides)


def _checked_place(tensor: torch.Tensor, traits: Traits, size: int) -> tuple[int, tuple[int, ...]]:
    """Its address and its strides in bytes, once it is sure that the storage holds it all."""
    strides, extent = _in_bytes(traits.shape, traits.strides or (), size)
    needed = tensor.storage_offset() * size + extent
    if tensor.untyped_storage().nbytes() < needed or not (address := tensor.data_ptr()):
        raise UnreadableError(Clause.FREED_TENSORS())
    return address, strides


@lru_cache(maxsize=4096)
def _in_bytes(
    shape: tuple[int, ...], strides: tuple[int, ...], size: int
) -> tuple[tuple[int, ...], int]:
    """The strides, and the stretch of memory that they cover."""
    extent = 1 + sum((length - 1) * step for length, step in zip(shape, strides))
    return tuple(step * size for step in strides), extent * size


def _is_wrapper(tensor: torch.Tensor) -> bool:
    """Of a subclass that keeps its values elsewhere, or has none."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    if _is_transformed(tensor) or torch._C._functorch.peek_interpreter_stack() is not None:
        raise UnreadableError(Clause.TRANSFORMED_TENSORS())
    if tensor.is_nested and tensor.layout is not torch.strided:
        return vars(tensor)["_values"]  # type: ignore[no-any-return]
    tensor = shards.arrived(tensor)
    if _is_wrapper(tensor):
        raise UnreadableError(Clause.TENSORS_OF_CLASS(name=type(tensor).__name__))
    if streams.is_capturing(tensor.device):
        raise UnreadableError(Clause.GRAPHED_TENSORS())
    return tensor


def _dense(tensor: torch.Tensor, traits: Traits) -> torch.Tensor:
    """An ordinary tensor with the same values, of a dtype that NumPy or the device can reduce."""
    tensor = tensor.detach()
    if traits.layout == "nested":
        parts = tensor.unbind() if tensor.is_nested else [tensor]
        return torch.cat([part.reshape(-1) for part in parts])
    if traits.strides is None:
        if math.prod(traits.shape) > _MAX_DENSE_ELEMENTS:
            raise UnreadableError(Clause.SPARSE_TENSORS(count=_MAX_DENSE_ELEMENTS))
        tensor = tensor.to_dense()
    else:
        _checked_place(tensor, traits, tensor.element_size())
    if traits.dtype.startswith("float8"):
        return tensor.float()
    if traits.dtype == "complex32":
        return tensor.to(torch.complex64)
    if traits.dtype not in _NUMPY_TYPES:
        raise UnreadableError(Clause.TENSORS_OF_DTYPE(dtype=traits.dtype))
    return tensor.resolve_conj().resolve_neg()


def _npu_format(tensor: torch.Tensor) -> str | None:
    """A copy to the host would lose it. torch_npu reads out of bounds if asked about a wrapper."""
    vendor = sys.modules.get("torch_npu")
    if vendor is None or _is_transformed(tensor) or _is_wrapper(tensor):
        return None
    number = int(vendor.get_npu_format(tensor))
    return None if number in _NPU_BASE_FORMATS else f"npu_format_{number}"
