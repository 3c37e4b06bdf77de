"""Reads the quantized tensors of torchao and torch.ao, and says how coarse their grid is."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from probeboard.collector.recording.values import Quantization, Traits
from probeboard.core import dtypes

_BITS = {"qint32": 32, "quint4x2": 4, "quint2x4": 2}
_SPARE_RANGE = 4.0  # a grid may span this many times the weights. Beyond that its scale is wrong
_COARSEST = 0.5
_ACTIVATION_SETTINGS = ("act_quant_kwargs", "activation_quantization")  # by torchao's class
_INT8_LEVELS = 255
_DYNAMIC_LEVELS = 127  # torch.ao leaves a bit unused, so that its sums cannot overflow
_INPUT_LEVELS = "_probeboard_input_levels"  # on a weight that we unpacked


def is_quantized(tensor: Any) -> bool:
    if type(tensor) is torch.Tensor:
        return tensor.is_quantized
    is_torchaos = type(tensor).__module__.startswith("torchao.")
    return is_torchaos and hasattr(tensor, "qdata") and hasattr(tensor, "scale")


def dequantized(tensor: Any) -> torch.Tensor:
    values: torch.Tensor = tensor.dequantize().detach().float()
    return values


def traits_of(tensor: Any) -> Traits:
    if tensor.is_quantized:
        name = str(tensor.dtype).removeprefix("torch.")
        is_whole = tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric)
        steps = torch.tensor(tensor.q_scale()) if is_whole else tensor.q_per_channel_scales()
        # Activations are unsigned, and their grid was chosen for other batches too.
        bits = None if name == "quint8" and is_whole else _BITS.get(name, 8)
        grid = Quantization(_roundoff(tensor, steps, bits), vars(tensor).get(_INPUT_LEVELS))
    else:
        stored = str(getattr(tensor, "target_dtype", tensor.qdata.dtype)).removeprefix("torch.")
        name, digits = f"q{stored}", "".join(filter(str.isdigit, stored))
        # Narrower numbers are packed into bytes, and the class alone knows how many.
        is_packed = tensor.qdata.numel() < tensor.numel()
        bits = 4 if is_packed else int(digits)
        roundoff = dtypes.float_format(stored).roundoff or _roundoff(tensor, tensor.scale, bits)
        settings = (getattr(tensor, one, None) for one in _ACTIVATION_SETTINGS)
        setting = next((one for one in settings if one is not None), None)
        per_token = "PerTensor" not in str(getattr(setting, "granularity", ""))
        grid = Quantization(roundoff, setting and _INT8_LEVELS, per_token)
    shape = tuple(tensor.shape)
    return Traits(name, shape, tensor.requires_grad, None, str(tensor.device), quantization=grid)


def packs_weights(module: torch.nn.Module) -> bool:
    """torch.ao's layers hold no parameters, and hand their operators an opaque object."""
    if not type(module).__module__.startswith("torch.ao.nn."):
        return False
    return any(callable(getattr(module, name, None)) for name in ("weight", "get_weight"))


def packed_state(module: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Under the names that they had before they were packed."""
    if not packs_weights(module):
        return
    if hasattr(module, "get_weight"):
        state = {**module.get_weight(), **module.get_bias()}
    else:
        state = {
            "weight": module.weight(),
            "bias": module.bias() if hasattr(module, "bias") else None,
        }
    is_half = getattr(getattr(module, "_packed_params", module), "dtype", None) is torch.float16
    for name, tensor in state.items():
        if tensor is not None and tensor.is_quantized and ".dynamic." in type(module).__module__:
            setattr(tensor, _INPUT_LEVELS, _DYNAMIC_LEVELS)
        if tensor is not None:
            yield name, tensor.half() if is_half and name.startswith("weight") else tensor


def _roundoff(tensor: Any, steps: torch.Tensor, bits: int | None) -> float:
    """To two digits, so that a capture has few distinct forms."""
    values = dequantized(tensor)
    if not (typical := float(values.norm()) / max(values.numel(), 1) ** 0.5) > 0:
        return _COARSEST
    step = float(steps.detach().float().square().mean().sqrt())
    if bits is not None:
        step = min(step, _SPARE_RANGE * 2 * float(values.abs().max()) / 2**bits)
    return float(f"{min(step / 2 / typical, _COARSEST):.2g}")
