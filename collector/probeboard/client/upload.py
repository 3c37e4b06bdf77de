"""The client's half of the resumable upload: a manifest, packs of what is missing, a commit."""

from __future__ import annotations

import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from probeboard.client.transport import Transport
from probeboard.core.errors import InputError
from probeboard.core.packs import CHECKSUM_HEADER, PACK_BYTES, Piece, build_pack, checksum
from probeboard.core.paths import files_below

_TENSOR_SUFFIXES = (".pt", ".npy")
_TEXT_SUFFIXES = (".json", ".csv", ".log")
_NUMBERED_FOLDER = re.compile(r"(step|rank|proc)\d*")
_RECORD_FILES = ("dump.json", "debug.json")
_MAX_PIECES = 20_000


class _File(NamedTuple):
    path: Path
    name: str  # on the server
    size: int


def upload(
    transport: Transport,
    path: Path,
    name: str | None,
    tensors: bool,
    progress: Callable[[int, int], None] | None,
) -> Any:
    """Send a dump and commit it. Returns the run, whose import has been queued."""
    try:
        label, files = _gather(path, tensors)
        listed = [{"path": file.name, "size": file.size, "stamp": _stamp(file)} for file in files]
        manifest = {"name": name, "label": label, "files": listed}
        state = transport.request("POST", "/uploads", manifest, repeatable=True)
        total = sum(file.size for file in files)
        sent = total - sum(files[gap["file"]].size - gap["offset"] for gap in state["missing"])
        for pieces in _plan_packs(files, state["missing"]):
            _send_pack(transport, state["id"], files, pieces)
            sent += sum(piece.size for piece in pieces)
            if progress:
                progress(sent, total)
    except OSError as error:
        raise InputError(error.filename or path, f"it cannot be read ({error.strerror})") from None
    return transport.request("POST", f"/uploads/{state['id']}/commit", repeatable=True)


def _gather(path: Path, tensors: bool) -> tuple[str, list[_File]]:
    """A label for the dump, and its files. Their names keep the step and rank folders."""
    if not path.exists():
        raise InputError(path, "there is no such file or folder")
    path = path.resolve()
    if path.is_file() and path.name not in _RECORD_FILES:
        return path.name, [_File(path, path.name, path.stat().st_size)]
    folder = root = path if path.is_dir() else path.parent
    while _NUMBERED_FOLDER.fullmatch(root.name):
        root = root.parent
    files = [
        _File(file, file.relative_to(root).as_posix(), file.stat().st_size)
        for file in files_below(folder)
        if file.is_file() and (tensors or file.suffix not in _TENSOR_SUFFIXES)
    ]
    if not files:
        raise InputError(path, "the folder holds no files")
    return root.name or "dump", sorted(files, key=lambda file: not _is_text(file))


def _is_text(file: _File) -> bool:
    return file.path.suffix in _TEXT_SUFFIXES


def _stamp(file: _File) -> str:
    """Unpacked dumps can agree in every name, size and time, so the records are read."""
    if not _is_text(file):
        return str(file.path.stat().st_mtime_ns)
    crc = 0
    with file.path.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            crc = zlib.crc32(chunk, crc)
    return f"{crc:08x}"


def _plan_packs(files: list[_File], gaps: list[dict[str, int]]) -> Iterator[list[Piece]]:
    pieces: list[Piece] = []
    room = PACK_BYTES
    for gap in gaps:
        index, offset = gap["file"], gap["offset"]
        while True:
            size = min(files[index].size - offset, room)
            pieces.append(Piece(index, offset, size))
            offset, room = offset + size, room - size
            if not room or len(pieces) == _MAX_PIECES:
                yield pieces
                pieces, room = [], PACK_BYTES
            if offset == files[index].size:
                break
    if pieces:
        yield pieces


def _send_pack(transport: Transport, upload: str, files: list[_File], pieces: list[Piece]) -> None:
    pack = build_pack(pieces, [_read(files[piece.file], piece) for piece in pieces])
    headers = {CHECKSUM_HEADER: checksum(pack)}
    if _is_text(files[pieces[0].file]):  # tensors hardly shrink
        pack, headers["Content-Encoding"] = gzip.compress(pack, compresslevel=1), "gzip"
    transport.request("PUT", f"/uploads/{upload}/packs", pack, headers=headers)


def _read(file: _File, piece: Piece) -> bytes:
    with file.path.open("rb") as stream:
        stream.seek(piece.offset)
        data = stream.read(piece.size)
    if len(data) != piece.size:
        raise InputError(file.path, "it shrank during the upload")
    return data
