"""The zip that `torch.save` writes, read in place."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, cast

from probeboard.readers.limits import EXPANSION_ALLOWANCE
from probeboard.readers.tensors.buffers import Buffer, BufferFile, crc32, windows

MAGIC = b"PK\x03\x04"

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the padding
_DESCRIPTOR_MAGIC = b"PK\x07\x08"
_DESCRIPTOR = struct.Struct("<4xII")  # follows a member: its checksum, then its size
_LONGEST_DESCRIPTOR = 24
_DAMAGE = (zipfile.BadZipFile, struct.error, zlib.error, EOFError, RuntimeError, OSError)


class TorchZip:
    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self._zip: zipfile.ZipFile | None = None
        try:
            self._zip = zipfile.ZipFile(cast(IO[bytes], BufferFile(buffer)))
        except (*_DAMAGE, ValueError):
            members = list(_whole_members(buffer))
        else:
            members = self._zip.infolist()
        self._members = {info.filename.partition("/")[2]: info for info in members}

    @property
    def is_cut_off(self) -> bool:
        return self._zip is None

    def __contains__(self, name: str) -> bool:
        return name in self._members and self._members[name].header_offset >= 0

    def member(self, name: str, verify: bool) -> tuple[Buffer, range]:
        """Where a member's bytes lie. Raises ValueError if they are missing or damaged."""
        if name not in self:
            raise ValueError("it is cut off or damaged" if self.is_cut_off else f"it has no {name}")
        info = self._members[name]
        try:
            if info.compress_type != zipfile.ZIP_STORED:  # repacked by hand
                return self._inflate(info)
            start = _data_start(self._buffer, info.header_offset)
        except _DAMAGE as error:
            raise ValueError(f"it is cut off or damaged ({error})") from None
        span = range(start, min(start + info.file_size, len(self._buffer)))
        # torch can be told to write zero in place of the checksum.
        if verify and info.CRC and crc32(self._buffer, span) != info.CRC:
            raise ValueError("its data does not match its checksum")
        return self._buffer, span

    def _inflate(self, info: zipfile.ZipInfo) -> tuple[bytes, range]:
        assert self._zip is not None
        if info.file_size > EXPANSION_ALLOWANCE:
            raise ValueError(f"it is compressed, and larger than {EXPANSION_ALLOWANCE >> 20} MiB")
        info.CRC = info.CRC or cast(int, None)  # zipfile skips the check for None
        data = self._zip.read(info)
        return data, range(len(data))


def _data_start(buffer: Buffer, header: int) -> int:
    lengths: tuple[int, int] = _LOCAL_HEADER.unpack_from(buffer, header)
    return header + _LOCAL_HEADER.size + sum(lengths)


def _whole_members(buffer: Buffer) -> Iterator[zipfile.ZipInfo]:
    """A zip's index is at its end, so a file that is cut off must be walked from its start."""
    header = 0
    while 0 <= header <= len(buffer) - _LOCAL_HEADER.size:
        name_start, start = header + _LOCAL_HEADER.size, _data_start(buffer, header)
        name = buffer[name_start : name_start + _LOCAL_HEADER.unpack_from(buffer, header)[0]]
        is_empty = buffer[start : start + len(MAGIC)] == MAGIC  # and so has no descriptor
        end = start if is_empty else _find_descriptor(buffer, start)
        if end is None:
            return
        info = zipfile.ZipInfo(name.decode(errors="replace"))
        info.header_offset, info.file_size = header, end - start
        info.CRC = 0 if is_empty else _DESCRIPTOR.unpack_from(buffer, end)[0]
        yield info
        header = buffer.find(MAGIC, end, end + _LONGEST_DESCRIPTOR + len(MAGIC))


def _find_descriptor(buffer: Buffer, start: int) -> int | None:
    """Data can look like a descriptor, but hardly like one that gives its own distance."""
    for window in windows(buffer, range(start, len(buffer) - _DESCRIPTOR.size + 1)):
        at, stop = window.start - 1, window.stop + len(_DESCRIPTOR_MAGIC) - 1
        while (at := buffer.find(_DESCRIPTOR_MAGIC, at + 1, stop)) >= 0:
            if _DESCRIPTOR.unpack_from(buffer, at)[1] == (at - start) % (1 << 32):
                return at
    return None
