"""Reads MindSpore's tensors on the host, so that their sums are those of any NumPy array."""

from __future__ import annotations

from typing import Any

import mindspore as ms
import numpy as np

from probeboard.collector.recording.values import Constant, Traits, UnreadableError
from probeboard.collector.summaries import HOST, Elements
from probeboard.core import dtypes
from probeboard.core.warnings import Clause


class MindSporeReader:
    tensor_types: tuple[type, ...] = (ms.Tensor,)

    def traits(self, tensor: Any) -> Traits:
        device = getattr(tensor, "device", None)
        return Traits(
            dtypes.normalise(str(tensor.dtype)),
            tuple(tensor.shape),
            tensor.requires_grad if isinstance(tensor, ms.Parameter) else None,
            device=device and str(device).lower().replace("ascend", "npu"),
        )

    def elements(self, tensor: Any, traits: Traits) -> Elements | None:
        if 0 in traits.shape:
            return None
        if tensor.has_init:  # reading it would draw its random numbers out of turn
            raise UnreadableError(Clause.LAZY_PARAMETERS())
        if traits.dtype == "bfloat16":  # `asnumpy` needs the NumPy that MindSpore was built with
            array = np.frombuffer(tensor.get_bytes(), np.uint16).reshape(traits.shape)
        elif traits.dtype.startswith(("float8", "hifloat8")):
            array = tensor.astype(ms.float32).asnumpy()
        elif traits.dtype.startswith(("bool", "int", "uint", "float", "complex")):
            array = np.asarray(tensor.asnumpy())
        else:
            raise UnreadableError(Clause.TENSORS_OF_DTYPE(dtype=traits.dtype))
        return Elements(array, traits.dtype, HOST)

    def version(self, tensor: Any) -> int:
        return getattr(tensor, "_version", 0)

    def constant(self, value: object) -> Constant | None:
        if isinstance(value, ms.Type):
            return Constant("context", "mindspore.dtype", str(value))
        return None

    def random_state(self, device: str | None) -> bytes:
        return bytes(ms.get_rng_state().asnumpy())
