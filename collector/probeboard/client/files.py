"""The files that an upload sends."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from probeboard.client.identity import identity_of
from probeboard.core.dump_files import TENSOR_SUFFIXES, list_dump
from probeboard.core.errors import InputError
from probeboard.core.folder_names import is_graph_rank, tells_position
from probeboard.core.packs import OVERLAP_BYTES, checksum, read_span, sha256_stamp

# These stand for their folder.
_RECORD_FILES = re.compile(r"dump\.json|debug\.json|statistic\.csv|calls\.probe|.*\.index\.json")
_PLACEHOLDER = "._empty"  # carries a folder that has no files; readers pass it over
_NAMED_IN_A_NOTICE = 5


class File(NamedTuple):
    path: Path
    name: str  # on the server
    size: int  # what to send; the file may have grown since

    def read(self, offset: int, size: int) -> bytes:
        data = b"".join(self._chunks(offset, offset + size))
        if len(data) != size:
            raise InputError(self.path, "it shrank during the upload")
        return data

    def stamp(self) -> str:
        return sha256_stamp(self._chunks(0, self.size))

    def tail_stamp(self) -> str:
        """For a live upload, which cannot read a growing file whole at every step."""
        size = min(self.size, OVERLAP_BYTES)
        return checksum(self.read(self.size - size, size))

    def _chunks(self, start: int, stop: int) -> Iterator[bytes]:
        if start < stop:
            with _reading(self.path):
                yield from read_span(self.path, start, stop)


class Gathered(NamedTuple):
    header: dict[str, object]  # the manifest but for its files
    files: list[File]
    left_out: list[str]


def gather(path: Path, name: str | None, tensors: bool) -> Gathered:
    """The names of the files keep their step and rank folders."""
    if not path.exists():
        raise InputError(path, "there is no such file or folder")
    # A model cache links each file to one that is named by its hash, and has no suffix.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    if not means_folder(path):
        lone = File(path, path.name, path.stat().st_size)
        return Gathered({"label": path.name, "name": name}, [lone], [])
    folder = path if path.is_dir() else path.parent
    identity = identity_of(folder)
    root = folder if identity else root_above(folder)
    listing = list_dump(folder)
    wanted = [folder / one for one in listing.files if tensors or not one.endswith(TENSOR_SUFFIXES)]
    if not wanted:
        others = f", only {examples(listing.left_out)}" if listing.left_out else ""
        raise InputError(path, f"found no dump here{others}")
    with _reading(path):
        sizes = {file: file.stat().st_size for file in wanted}
    sizes.update({folder / empty / _PLACEHOLDER: 0 for empty in listing.empty_folders})
    files = [File(file, file.relative_to(root).as_posix(), size) for file, size in sizes.items()]
    header: dict[str, object] = {"label": root.name or "dump", "name": name}
    if identity:
        header.update(key=identity.key, name=name or identity.name)
    return Gathered(header, files, listing.left_out)


def examples(names: list[str]) -> str:
    more = len(names) - _NAMED_IN_A_NOTICE
    return ", ".join(names[:_NAMED_IN_A_NOTICE]) + (f" and {more:,} more" if more > 0 else "")


def means_folder(path: Path) -> bool:
    return path.is_dir() or _RECORD_FILES.fullmatch(path.name) is not None


def root_above(folder: Path) -> Path:
    """A graph dump has up to four levels of other folders below its rank's."""
    nearby = (folder, *list(folder.parents)[:4])
    root = next((one for one in nearby if is_graph_rank(one.name)), folder)
    while tells_position(root.name):
        root = root.parent
    return root


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(error.filename or path, f"it cannot be read ({error.strerror})") from None
