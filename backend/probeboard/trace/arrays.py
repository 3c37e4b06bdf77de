"""Names for the array types that columns use."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Objects: TypeAlias = NDArray[np.object_]

ABSENT = -1  # in a column of indices


def objects(items: Iterable[object]) -> Objects:
    """A flat array of the items, even where they are tuples of one length."""
    return np.fromiter(items, dtype=object)


def take(column: Array, indices: Ints, missing: object) -> Array:
    """`column[indices]`, with `missing` where an index is ABSENT."""
    if not len(column):
        return np.full((len(indices), *column.shape[1:]), missing, column.dtype)
    taken: Array = column.take(indices, axis=0)
    taken[indices == ABSENT] = missing
    return taken


def compactly_pickled(column: object) -> object:
    """A column that a format lacks is one value, broadcast. NumPy would pickle it in full."""
    is_broadcast = isinstance(column, np.ndarray) and column.size > 1 and not any(column.strides)
    return _Broadcast(column) if is_broadcast else column


class _Broadcast:
    def __init__(self, column: Any) -> None:
        self._column = column

    def __reduce__(self) -> tuple[Any, ...]:
        return np.broadcast_to, (self._column.flat[:1], self._column.shape)
