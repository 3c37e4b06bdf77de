"""What `torch.save` writes: a pickle that describes tensors, beside their raw bytes.

From torch 1.6 on the two lie in a zip. Before that they follow one another.
"""

import io
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np

from probeboard.core.warnings import Clause
from probeboard.readers.limits import MAX_HEADER_BYTES
from probeboard.readers.tensors import torch_zip
from probeboard.readers.tensors.buffers import Buffer, check_shape, numpy_dtype, strided_view
from probeboard.readers.tensors.bundle import Bundle, Stored
from probeboard.readers.tensors.state_dicts import find_weights
from probeboard.readers.tensors.torch_pickle import PickledTensor, TorchUnpickler
from probeboard.trace.arrays import Array

_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_COUNT_BYTES = 8
_REPEATING_BYTES = 512  # the pickle of a lone tensor, which is the same for all of its shape

_Storages: TypeAlias = Callable[[str], tuple[Buffer, range]]


def recognises(start: bytes) -> bool:
    return start.startswith(torch_zip.MAGIC) or _LEGACY_MAGIC in start


def parse(buffer: Buffer, verify: bool) -> Bundle:
    bundle = Bundle()
    if buffer[: len(torch_zip.MAGIC)] == torch_zip.MAGIC:
        archive = torch_zip.TorchZip(buffer)
        pickled = _small_member(archive, "data.pkl")
        contents = (_unpickled if len(pickled) > _REPEATING_BYTES else _remembered)(pickled)
        big_endian = "byteorder" in archive and _small_member(archive, "byteorder") == b"big"
        storages: _Storages = lambda key: archive.member(f"data/{key}", verify)  # noqa: E731
        if archive.is_cut_off:
            bundle.gaps.append(Clause.IS_DAMAGED())
    else:
        (contents, storages), big_endian = _read_legacy(buffer), False
    for name, tensor in find_weights(contents, bundle).items():
        load = partial(_array, tensor, storages, big_endian)
        bundle.tensors[name] = Stored(tensor.dtype, check_shape(tensor.shape), load)
    return bundle


def _unpickled(pickled: bytes) -> object:
    return TorchUnpickler(io.BytesIO(pickled)).read()


_remembered = lru_cache(maxsize=1024)(_unpickled)


def _small_member(archive: torch_zip.TorchZip, name: str) -> bytes:
    buffer, span = archive.member(name, verify=True)
    if len(span) > MAX_HEADER_BYTES:
        raise ValueError(f"its {name} is larger than {MAX_HEADER_BYTES >> 20} MiB")
    return buffer[span.start : span.stop]


def _read_legacy(buffer: Buffer) -> tuple[object, _Storages]:
    """Five pickles, of which the last two matter; then each storage's length and data."""
    header = io.BytesIO(buffer[:MAX_HEADER_BYTES])
    pickles = [TorchUnpickler(header) for _ in range(5)]
    *_, contents, order = (one.read() for one in pickles)
    if not isinstance(order, list):
        raise ValueError("its list of storages is damaged")
    spans, at = {}, header.tell()
    for key in map(str, order):
        count = int.from_bytes(buffer[at : at + _COUNT_BYTES], "little")
        size = count * numpy_dtype(pickles[3].storage_dtypes.get(key, "uint8")).itemsize
        spans[key] = range(at + _COUNT_BYTES, at + _COUNT_BYTES + size)
        at = min(spans[key].stop, len(buffer))
    return contents, lambda key: (buffer, spans.get(key, range(0)))


def _array(tensor: PickledTensor, storages: _Storages, big_endian: bool) -> Array:
    dtype = numpy_dtype(tensor.dtype)
    buffer, span = storages(tensor.storage)
    span = range(span.start + tensor.offset * dtype.itemsize, span.stop)
    array = strided_view(buffer, span, dtype, tensor.shape, tensor.strides)
    if big_endian:
        array = array.byteswap()
    if tensor.conjugated:
        array = np.conj(array)
    return np.negative(array) if tensor.negated else array
