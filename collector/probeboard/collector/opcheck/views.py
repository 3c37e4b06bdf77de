"""A view computes nothing, so it is sound if it points at the right place."""

from __future__ import annotations

from typing import Any

import torch

from probeboard.collector.opcheck.operators import Operator, tensors_in


def points_right(operator: Operator, args: tuple[Any, ...], kwargs: Any, returned: Any) -> bool:
    """False also where that cannot be told, so that the values are compared instead."""
    base = args[0]
    try:
        storage = base.untyped_storage()
        shadow = torch.empty(
            storage.nbytes() // base.element_size(), dtype=base.dtype, device="meta"
        )
        shadow = shadow.as_strided(base.shape, base.stride(), base.storage_offset())
        expected = dict(tensors_in({"": operator.function(shadow, *args[1:], **kwargs)}))
        return all(
            _geometry(view) == _geometry(expected[key])
            and view.untyped_storage()._cdata == storage._cdata
            for key, view in tensors_in({"": returned})
        )
    except (RuntimeError, LookupError):
        return False


def _geometry(view: torch.Tensor) -> object:
    return view.shape, view.stride(), view.storage_offset()
