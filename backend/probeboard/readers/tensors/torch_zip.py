"""The zip that `torch.save` writes, read in place."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import IO, NamedTuple, cast

from probeboard.readers.limits import EXPANSION_ALLOWANCE
from probeboard.readers.tensors.buffers import Buffer, BufferFile, crc32, windows

MAGIC = b"PK\x03\x04"

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the padding
_DESCRIPTOR_MAGIC = b"PK\x07\x08"
_DESCRIPTOR = struct.Struct("<4xII")  # follows a member: its checksum, then its size
_LONGEST_DESCRIPTOR = 24
_ENTRY_MAGIC, _END_MAGIC = b"PK\x01\x02", b"PK\x05\x06"
_ENTRY = struct.Struct("<4s6xH4xI4xIHHH8xI")  # of the index
_END = struct.Struct("<4s6xHII2x")  # the number of entries, their length, and where they begin
_ZIP64_FROM = 0xFFFFFFFF
_DAMAGE = (zipfile.BadZipFile, struct.error, zlib.error, EOFError, RuntimeError, OSError)


class _Member(NamedTuple):
    name: str
    header: int  # where it begins
    size: int
    checksum: int  # torch can be told to write zero in its place
    is_compressed: bool = False  # it was repacked by hand


class TorchZip:
    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self.is_cut_off = False
        try:
            members = _plain_index(buffer) or [
                _Member(
                    one.filename, one.header_offset, one.file_size, one.CRC, bool(one.compress_type)
                )
                for one in self._zip.infolist()
            ]
        except (*_DAMAGE, ValueError):
            members, self.is_cut_off = list(_whole_members(buffer)), True
        self._members = {one.name.partition("/")[2]: one for one in members if one.header >= 0}

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def member(self, name: str, verify: bool) -> tuple[Buffer, range]:
        """Where a member's bytes lie. Raises ValueError if they are missing or damaged."""
        if name not in self:
            raise ValueError("it is cut off or damaged" if self.is_cut_off else f"it has no {name}")
        member = self._members[name]
        try:
            if member.is_compressed:
                return self._inflate(self._zip.getinfo(member.name))
            start = _data_start(self._buffer, member.header)
        except _DAMAGE as error:
            raise ValueError(f"it is cut off or damaged ({error})") from None
        span = range(start, min(start + member.size, len(self._buffer)))
        if verify and member.checksum and crc32(self._buffer, span) != member.checksum:
            raise ValueError("its data does not match its checksum")
        return self._buffer, span

    @cached_property
    def _zip(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(cast(IO[bytes], BufferFile(self._buffer)))

    def _inflate(self, info: zipfile.ZipInfo) -> tuple[bytes, range]:
        if info.file_size > EXPANSION_ALLOWANCE:
            raise ValueError(f"it is compressed, and larger than {EXPANSION_ALLOWANCE >> 20} MiB")
        info.CRC = info.CRC or cast(int, None)  # zipfile skips the check for None
        data = self._zip.read(info)
        return data, range(len(data))


def _plain_index(buffer: Buffer) -> list[_Member] | None:
    """That of an uncompressed zip under 4 GiB. zipfile takes longer than comparing the tensor."""
    if not _END.size <= len(buffer) < _ZIP64_FROM:
        return None
    magic, count, length, at = _END.unpack_from(buffer, len(buffer) - _END.size)
    end, members = at + length, []
    if magic != _END_MAGIC or end > len(buffer) - _END.size:
        return None
    while at + _ENTRY.size <= end:
        magic, method, checksum, size, name, extra, comment, header = _ENTRY.unpack_from(buffer, at)
        if magic != _ENTRY_MAGIC or method != zipfile.ZIP_STORED or _ZIP64_FROM in (size, header):
            return None
        at += _ENTRY.size
        spelled = buffer[at : at + name].decode(errors="replace")
        members.append(_Member(spelled, header, size, checksum))
        at += name + extra + comment
    return members if len(members) == count else None


def _data_start(buffer: Buffer, header: int) -> int:
    lengths: tuple[int, int] = _LOCAL_HEADER.unpack_from(buffer, header)
    return header + _LOCAL_HEADER.size + sum(lengths)


def _whole_members(buffer: Buffer) -> Iterator[_Member]:
    """A zip's index is at its end, so a file that is cut off must be walked from its start."""
    header = 0
    while 0 <= header <= len(buffer) - _LOCAL_HEADER.size:
        name_start, start = header + _LOCAL_HEADER.size, _data_start(buffer, header)
        name = buffer[name_start : name_start + _LOCAL_HEADER.unpack_from(buffer, header)[0]]
        is_empty = buffer[start : start + len(MAGIC)] == MAGIC  # and so has no descriptor
        end = start if is_empty else _find_descriptor(buffer, start)
        if end is None:
            return
        checksum = 0 if is_empty else _DESCRIPTOR.unpack_from(buffer, end)[0]
        yield _Member(name.decode(errors="replace"), header, end - start, checksum)
        header = buffer.find(MAGIC, end, end + _LONGEST_DESCRIPTOR + len(MAGIC))


def _find_descriptor(buffer: Buffer, start: int) -> int | None:
    """Data can look like a descriptor, but hardly like one that gives its own distance."""
    for window in windows(buffer, range(start, len(buffer) - _DESCRIPTOR.size + 1)):
        at, stop = window.start - 1, window.stop + len(_DESCRIPTOR_MAGIC) - 1
        while (at := buffer.find(_DESCRIPTOR_MAGIC, at + 1, stop)) >= 0:
            if _DESCRIPTOR.unpack_from(buffer, at)[1] == (at - start) % (1 << 32):
                return at
    return None
