"""Reads torch's switches for float32 products, under their old names or their new ones.

Once a script has set an `fp32_precision`, reading the older switches raises.
"""

from __future__ import annotations

from typing import Any

import torch


def allows_tf32(kind: str) -> bool:
    """On CUDA, for "matmul" or "conv"."""
    old: Any = torch.backends.cuda.matmul if kind == "matmul" else torch.backends.cudnn
    new = old if kind == "matmul" else getattr(old, "conv", None)
    precision = getattr(new, "fp32_precision", None)
    return bool(old.allow_tf32) if precision is None else precision == "tf32"


def float32_matmul_precision() -> str:
    """In the words of `torch.set_float32_matmul_precision`."""
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:
        backends: tuple[Any, ...] = (torch.backends.cuda, torch.backends.mkldnn)
        chosen = [backend.matmul.fp32_precision for backend in backends]
        return "medium" if "bf16" in chosen else "high" if "tf32" in chosen else "highest"
