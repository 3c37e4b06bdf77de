"""Unpacks zip and tar archives within limits, and never outside the destination."""

import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from probeboard.core.dump_files import LONE_SUFFIXES
from probeboard.core.errors import InputError
from probeboard.core.paths import is_clutter, relative_parts
from probeboard.readers import limits
from probeboard.readers.text import decode, printable

_SUFFIX = re.compile(r"\.(zip|tar|t?gz|t?xz|t?bz2)(?![^ .(])", re.IGNORECASE)
_ZIP_MAGIC = b"PK"
_MAGIC = re.compile(rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|BZh|.{257}ustar", re.DOTALL)
_TAR_PADDING = 16 << 20  # far more than any tar adds after its end mark
_UTF8_NAMES = 0x800
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None  # None for a folder


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a missing, cut or damaged header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_StrictHeader":
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            is_end_mark = isinstance(error, tarfile.EOFHeaderError)  # type: ignore[attr-defined]
            if is_end_mark or not archive.offset:
                raise
            raise tarfile.ReadError("it is cut off or damaged before its end") from None


def is_archive(path: Path) -> bool:
    """By its name or its content, unless it is named as a dump's file: torch saves zip files."""
    if not path.is_file() or path.suffix.lower() in LONE_SUFFIXES:
        return False
    with suppress(OSError), path.open("rb") as file:  # whoever reads it next reports the error
        if _MAGIC.match(file.read(tarfile.BLOCKSIZE)):
            return True
    return _SUFFIX.fullmatch(path.suffix) is not None


def stem(name: str) -> str:
    """`run.tar.gz` gives `run`, and a browser's `run.tar (1).gz` gives `run (1)`."""
    return _SUFFIX.sub("", name) or name


def unpack(archive: Path, destination: Path, label: str, quota: int | None = None) -> None:
    """The kind of archive is told from its content. Messages call it `label`.

    `quota` is what a server's quota leaves for the unpacked files.
    """
    try:
        with archive.open("rb") as file:
            is_zip = file.read(2) == _ZIP_MAGIC
        members = _zip_members(archive, label) if is_zip else _tar_members(archive, label)
        for member in _within_limits(members, archive.stat().st_size, label, quota):
            _write(member, destination, label)
    except (*_DAMAGE, RuntimeError) as error:  # zipfile raises the last for a password
        cause = str(error).partition("\n")[0].rstrip(":")
        raise InputError(label, f"it is not a readable zip or tar archive ({cause})") from None
    except OSError as error:
        raise InputError(label, f"it cannot be unpacked ({error.strerror or error})") from None


def _within_limits(
    members: Iterator[_Member], packed: int, label: str, quota: int | None
) -> Iterator[_Member]:
    room = max(limits.EXPANSION_ALLOWANCE, packed * limits.MAX_EXPANSION)
    room = min(room, limits.MAX_UNPACKED_BYTES)
    unpacked = 0
    for count, member in enumerate(members, 1):
        unpacked += member.size
        if count > limits.MAX_FILES:
            raise InputError(label, f"it holds more than {limits.MAX_FILES:,} files")
        if unpacked > room:
            raise InputError(
                label,
                f"it unpacks to more than {room >> 20:,} MiB, the limit for an archive of its "
                "size. If it is a real dump, unpack it and give the folder",
            )
        if quota is not None and unpacked > quota:
            raise InputError(
                label,
                f"it unpacks to more than the {quota:,} bytes that the server's quota leaves. "
                "Delete runs that are no longer needed",
            )
        yield member


def _write(member: _Member, destination: Path, label: str) -> None:
    try:
        parts = relative_parts(member.name)
    except ValueError as error:
        raise InputError(label, f"refused {printable(member.name)}: {error}") from None
    if not parts or any(map(is_clutter, parts)):
        return
    path = destination.joinpath(*parts)
    if member.open is None:  # an empty step folder shows that a run died there
        path.mkdir(parents=True, exist_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if source := member.open():
        with source, path.open("wb") as file:
            shutil.copyfileobj(source, file, 1 << 20)


def _zip_members(path: Path, label: str) -> Iterator[_Member]:
    with zipfile.ZipFile(path) as archive:
        decoded = _decoded_names(archive.infolist())
        for info in archive.infolist():
            name = decoded.get(info.orig_filename, info.filename)
            if stat.S_ISLNK(info.external_attr >> 16):
                raise _not_a_file(label, name)
            is_folder = name.endswith(("/", "\\"))
            yield _Member(name, info.file_size, None if is_folder else partial(archive.open, info))


def _decoded_names(members: list[zipfile.ZipInfo]) -> dict[str, str]:
    """Without the UTF-8 flag a name is in the packer's own encoding, but read as cp437.

    They are decoded together, since a single name says little about its encoding.
    """
    unflagged = (info.orig_filename for info in members if not info.flag_bits & _UTF8_NAMES)
    names = [name for name in unflagged if not name.isascii()]
    text = decode("\n".join(names).encode("cp437")) if names else None
    lines = (text or "").split("\n")
    return dict(zip(names, lines, strict=True)) if text and len(lines) == len(names) else {}


def _tar_members(path: Path, label: str) -> Iterator[_Member]:
    sizes: dict[str, int] = {}
    with tarfile.open(path, tarinfo=_StrictHeader) as archive:
        for info in archive:
            if info.isdir():
                yield _Member(info.name, 0, None)
            elif info.isfile() or (info.islnk() and info.linkname in sizes):
                # A hard link to an earlier member is written as a copy of it.
                sizes[info.name] = info.size if info.isfile() else sizes[info.linkname]
                yield _Member(info.name, sizes[info.name], partial(archive.extractfile, info))
            else:
                raise _not_a_file(label, info.name)
        # Reading to the end also has the compression's checksum verified.
        if archive.fileobj.read(_TAR_PADDING).strip(b"\0"):
            raise tarfile.ReadError("it is damaged: more follows its end mark")


def _not_a_file(label: str, name: str) -> InputError:
    return InputError(label, f"refused {printable(name)}: it is a link or a device, not a file")
