"""Views in columns, each packed into one database value.

Trees, tables and heatmaps filter and sort every call of a step at once. As arrays that takes a few
milliseconds for a million rows; as SQL it took an index for each order, and a scan for a search.

    4 bytes   the length of the table, little-endian
    table     JSON: [[name, dtype, shape, bytes, bytes of labels], ...]
    data      the columns, in the table's order. One of strings is 32-bit codes, then the labels
              that they index, as JSON under zlib.
"""

import threading
import uuid
import zlib
from collections.abc import Mapping
from dataclasses import fields
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson
from cachetools import LRUCache, cached
from sqlalchemy import Connection, insert, select

from probeboard.analysis.views.arrays import factorize
from probeboard.store.schema import blocks
from probeboard.trace.arrays import Array, objects

_T = TypeVar("_T")

_CACHED_BYTES = 256 << 20  # packed; a million rows take about 70 MB


class _Unpacked(NamedTuple):
    view: Any
    packed_bytes: int


_recent: LRUCache[str, _Unpacked] = LRUCache(_CACHED_BYTES, lambda entry: entry.packed_bytes)


def pack(view: Any) -> bytes:
    """`view` is a dataclass of arrays."""
    columns = {field.name: getattr(view, field.name) for field in fields(view)}
    table, data = [], []
    for name in sorted(columns, key=lambda name: _place(columns[name])):
        column, labels = columns[name], b""
        if column.dtype == object:
            codes, distinct = factorize(column)
            column, labels = codes.astype("<i4"), zlib.compress(orjson.dumps(distinct.tolist()), 1)
        table.append((name, column.dtype.str, column.shape, column.nbytes, len(labels)))
        data += [column.tobytes(), labels]
    header = orjson.dumps(table)
    header += b" " * ((4 - len(header)) % 8)
    return b"".join([len(header).to_bytes(4, "little"), header, *data])


def _place(column: Array) -> int:
    """With the widest numbers first and strings last, all are aligned, and none need be copied."""
    return 0 if column.dtype == object else -column.itemsize


def unpack(kind: type[_T], packed: bytes) -> _T:
    at, data = 4 + int.from_bytes(packed[:4], "little"), memoryview(packed)
    columns: dict[str, Array] = {}
    for name, dtype, shape, size, label_bytes in orjson.loads(data[4:at]):
        column = np.frombuffer(data[at : at + size], dtype).reshape(shape)
        at += size + label_bytes
        if label_bytes:  # the code of None is -1
            labels = orjson.loads(zlib.decompress(data[at - label_bytes : at]))
            column = objects(chain(labels, [None]))[column]
        columns[name] = np.require(column, requirements="A")
    return kind(**columns)


def write_blocks(connection: Connection, packed: Mapping[str, bytes], **owner: int) -> None:
    """The owner is a `snapshot_id` or a `pairing_id`."""
    for part, data in packed.items():
        connection.execute(
            insert(blocks).values(id=uuid.uuid4().hex, part=part, data=data, **owner)
        )


def read_block(connection: Connection, block: str, kind: type[_T]) -> _T:
    """A block never changes, so it is unpacked once for as long as it is in use."""
    view: _T = _unpacked(connection, block, kind).view
    return view


# With a condition, requests that want one block at once wait for the first of them to read it.
@cached(_recent, lambda connection, block, kind: block, condition=threading.Condition())
def _unpacked(connection: Connection, block: str, kind: type[Any]) -> _Unpacked:
    packed = connection.execute(select(blocks.c.data).filter_by(id=block)).scalar_one()
    return _Unpacked(unpack(kind, packed), min(len(packed), _CACHED_BYTES // 2))
