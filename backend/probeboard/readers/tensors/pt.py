"""The zip that `torch.save` writes: a pickle that describes tensors, beside their raw bytes."""

import io
import struct
import zipfile
import zlib
from typing import IO, cast

import numpy as np

from probeboard.readers.limits import EXPANSION_ALLOWANCE, MAX_HEADER_BYTES
from probeboard.readers.tensors.buffers import Buffer, numpy_dtype, strided_view
from probeboard.readers.tensors.torch_pickle import PickledTensor, unpickle
from probeboard.trace.arrays import Array

MAGIC = b"PK\x03\x04"

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the padding


def parse(buffer: Buffer, *, verify: bool) -> Array:
    """The one tensor in the file."""
    try:
        archive = TorchArchive(buffer)
        if not isinstance(archive.contents, PickledTensor):
            raise ValueError(f"it holds a {type(archive.contents).__name__}, not one tensor")
        return archive.array(archive.contents, verify=verify)
    except (zipfile.BadZipFile, struct.error, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"it is cut off or damaged ({error})") from None


class TorchArchive:
    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        file = io.BytesIO(buffer) if isinstance(buffer, bytes) else _Seekable(buffer)
        self._zip = zipfile.ZipFile(cast(IO[bytes], file))
        self._members = {info.filename.partition("/")[2]: info for info in self._zip.infolist()}
        self._big_endian = "byteorder" in self._members and self._read("byteorder") == b"big"
        self.contents = unpickle(self._read("data.pkl"))

    def array(self, tensor: PickledTensor, *, verify: bool) -> Array:
        dtype = numpy_dtype(tensor.dtype)
        buffer, span = self._storage(f"data/{tensor.storage}", verify)
        span = range(span.start + tensor.offset * dtype.itemsize, span.stop)
        array = strided_view(buffer, span, dtype, tensor.shape, tensor.strides)
        if self._big_endian:
            array = array.byteswap()
        if tensor.conjugated:
            array = np.conj(array)
        return np.negative(array) if tensor.negated else array

    def _storage(self, name: str, verify: bool) -> tuple[Buffer, range]:
        info = self._member(name)
        if info.compress_type != zipfile.ZIP_STORED:  # repacked by hand
            data = self._read(name, EXPANSION_ALLOWANCE)
            return data, range(len(data))
        lengths = _LOCAL_HEADER.unpack_from(self._buffer, info.header_offset)
        start = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
        span = range(start, start + info.file_size)
        # torch can be told to write zero in place of the checksum.
        if verify and info.CRC not in (0, zlib.crc32(memoryview(self._buffer)[start : span.stop])):
            raise ValueError("its data does not match its checksum")
        return self._buffer, span

    def _read(self, name: str, limit: int = MAX_HEADER_BYTES) -> bytes:
        info = self._member(name)
        if info.file_size > limit:
            raise ValueError(f"its {name} is larger than {limit >> 20} MiB")
        info.CRC = info.CRC or cast(int, None)  # zipfile skips the check for None
        return self._zip.read(info)

    def _member(self, name: str) -> zipfile.ZipInfo:
        if name not in self._members or self._members[name].header_offset < 0:
            raise ValueError(f"it has no {name}")
        return self._members[name]


class _Seekable(io.RawIOBase):
    """A mapping as a file. Before Python 3.13 `mmap` lacks part of what zipfile calls."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self._at = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, len(self._buffer))[whence])
        return self._at

    def read(self, size: int = -1) -> bytes:
        data = self._buffer[self._at : None if size < 0 else self._at + size]
        self._at += len(data)
        return data
