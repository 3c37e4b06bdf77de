"""The zip that `torch.save` writes, read in place."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

from probeboard.core.warnings import Clause
from probeboard.readers.limits import EXPANSION_ALLOWANCE
from probeboard.readers.tensors.buffers import Buffer, as_file, crc32, windows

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
        with suppress(*_DAMAGE, ValueError):
            self._zip = zipfile.ZipFile(as_file(buffer))
        self.is_cut_off = self._zip is None
        members = self._zip.infolist() if self._zip else _whole_members(buffer)
        self._members = {
            one.filename.partition("/")[2]: one for one in members if one.header_offset >= 0
        }

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def member(self, name: str, verify: bool) -> tuple[Buffer, range]:
        """Where a member's bytes lie. Raises ValueError if they are missing or damaged."""
        if name not in self:
            raise ValueError(Clause.IS_CUT_OR_DAMAGED() if self.is_cut_off else f"it has no {name}")
        member = self._members[name]
        try:
            if self._zip and member.compress_type:  # it was repacked by hand
                return _inflate(self._zip, member)
            start = _data_start(self._buffer, member.header_offset)
        except _DAMAGE as error:
            raise ValueError(f"it is cut off or damaged ({error})") from None
        span = range(start, min(start + member.file_size, len(self._buffer)))
        # torch can be told to write zero in place of a checksum.
        if verify and member.CRC and crc32(self._buffer, span) != member.CRC:
            raise ValueError(Clause.WRONG_CHECKSUM())
        return self._buffer, span


def _inflate(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tuple[bytes, range]:
    if member.file_size > EXPANSION_ALLOWANCE:
        raise ValueError(f"it is compressed, and larger than {EXPANSION_ALLOWANCE >> 20} MiB")
    member.CRC = member.CRC or cast(int, None)  # zipfile skips the check for None
    data = archive.read(member)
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
        member = zipfile.ZipInfo(name.decode(errors="replace"))
        member.header_offset, member.file_size = header, end - start
        member.CRC = 0 if is_empty else _DESCRIPTOR.unpack_from(buffer, end)[0]
        yield member
        header = buffer.find(MAGIC, end, end + _LONGEST_DESCRIPTOR + len(MAGIC))


def _find_descriptor(buffer: Buffer, start: int) -> int | None:
    """Data can look like a descriptor, but hardly like one that gives its own distance."""
    for window in windows(buffer, range(start, len(buffer) - _DESCRIPTOR.size + 1)):
        at, stop = window.start - 1, window.stop + len(_DESCRIPTOR_MAGIC) - 1
        while (at := buffer.find(_DESCRIPTOR_MAGIC, at + 1, stop)) >= 0:
            if _DESCRIPTOR.unpack_from(buffer, at)[1] == (at - start) % (1 << 32):
                return at
    return None
