"""The files that an upload sends."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from probeboard.client.identity import identity_of
from probeboard.core.errors import InputError
from probeboard.core.folder_names import is_graph_rank, is_numbered, process_of
from probeboard.core.packs import OVERLAP_BYTES, checksum
from probeboard.core.paths import IDENTITY_FILE, files_below

_TENSOR_SUFFIXES = (".pt", ".pth", ".npy", ".bin", ".ckpt", ".safetensors")
_TEXT_SUFFIXES = (".json", ".probe", ".csv", ".log")
# These stand for their folder.
_RECORD_FILES = re.compile(r"dump\.json|debug\.json|statistic\.csv|calls\.probe|.*\.index\.json")
_CHUNK_BYTES = 1 << 20


class File(NamedTuple):
    path: Path
    name: str  # on the server
    size: int  # what to send; the file may have grown since

    def read(self, offset: int, size: int) -> bytes:
        with _reading(self.path), self.path.open("rb") as stream:
            stream.seek(offset)
            data = stream.read(size)
        if len(data) != size:
            raise InputError(self.path, "it shrank during the upload")
        return data

    def stamp(self) -> str:
        """Unpacked dumps can agree in every name, size and time, so the records are read."""
        if self.path.suffix not in _TEXT_SUFFIXES:
            with _reading(self.path):
                return f"{self.path.stat().st_mtime_ns} {self.tail_stamp()}"
        crc = 0
        for offset in range(0, self.size, _CHUNK_BYTES):
            crc = zlib.crc32(self.read(offset, min(_CHUNK_BYTES, self.size - offset)), crc)
        return f"{crc:08x}"

    def tail_stamp(self) -> str:
        size = min(self.size, OVERLAP_BYTES)
        return checksum(self.read(self.size - size, size))


def gather(path: Path, name: str | None, tensors: bool) -> tuple[dict[str, object], list[File]]:
    """The header of a dump's manifest, and its files. Their names keep step and rank folders."""
    if not path.exists():
        raise InputError(path, "there is no such file or folder")
    path = path.resolve()
    if not means_folder(path):
        return {"label": path.name, "name": name}, [File(path, path.name, path.stat().st_size)]
    folder = path if path.is_dir() else path.parent
    identity = identity_of(folder)
    root = folder if identity else root_above(folder)
    with _reading(path):
        files = [
            File(file, file.relative_to(root).as_posix(), file.stat().st_size)
            for file in files_below(folder)
            if file.is_file() and file.name != IDENTITY_FILE
            if tensors or file.suffix not in _TENSOR_SUFFIXES
        ]
    if not files:
        raise InputError(path, "the folder holds no files")
    header: dict[str, object] = {"label": root.name or "dump", "name": name}
    if identity:
        header.update(key=identity.key, name=name or identity.name)
    return header, sorted(files, key=lambda file: file.path.suffix not in _TEXT_SUFFIXES)


def means_folder(path: Path) -> bool:
    return path.is_dir() or _RECORD_FILES.fullmatch(path.name) is not None


def root_above(folder: Path) -> Path:
    """A graph dump has up to four levels of other folders below its rank's."""
    nearby = (folder, *list(folder.parents)[:4])
    root = next((one for one in nearby if is_graph_rank(one.name)), folder)
    while is_numbered(root.name) or process_of(root.name) is not None:
        root = root.parent
    return root


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(error.filename or path, f"it cannot be read ({error.strerror})") from None
