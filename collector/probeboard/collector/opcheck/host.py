"""Copies of tensors on the host, and their values as NumPy sees them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from probeboard.collector.pytorch.streams import is_capturing
from probeboard.core.opcheck.blocks import Array, as_real

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_NUMPY_FLOATS = (torch.float32, torch.float64, torch.complex64, torch.complex128)


@contextmanager
def unseen() -> Iterator[None]:
    """Within it no mode sees our operators, so none can bend a reference or count it."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def precision_of(tensor: torch.Tensor) -> str:
    """The name of its dtype, or of that of a complex number's parts."""
    return dtype_name(tensor.real.dtype if tensor.is_complex() else tensor.dtype)


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether no subclass stands between it and the kernels."""
    kind = type(tensor)
    return kind in _PLAIN_TYPES or kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def obstacle(tensor: torch.Tensor) -> str | None:
    """What keeps its values from being copied."""
    if tensor.is_nested or tensor.is_quantized:
        return "nested" if tensor.is_nested else "quantized"
    if tensor.layout is not torch.strided:
        return str(tensor.layout).removeprefix("torch.")
    if is_capturing(tensor.device):
        return "graph capture"
    return None


def to_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to("cpu", copy=True).resolve_conj().resolve_neg()


def widened(tensor: torch.Tensor) -> torch.Tensor:
    """Always a copy, since a reference may write to it."""
    wide = torch.complex128 if tensor.is_complex() else torch.float64
    return tensor.to(wide, copy=True) if is_inexact(tensor) else tensor.clone()


def values_of(tensor: torch.Tensor) -> Array:
    """Real and contiguous. Narrow floats become float32, which holds them exactly."""
    if is_inexact(tensor) and tensor.dtype not in _NUMPY_FLOATS:
        tensor = tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)
    return as_real(tensor.detach().resolve_conj().resolve_neg().contiguous().numpy())
