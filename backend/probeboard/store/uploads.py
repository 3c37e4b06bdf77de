"""Uploads under way. The files on disk are their only state, so they outlive a restart."""

import hashlib
import json
import shutil
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

from probeboard.core.errors import InputError, ProbeboardError
from probeboard.core.packs import read_pack
from probeboard.core.paths import relative_parts
from probeboard.store.errors import ConflictError, NotFoundError


@dataclass(frozen=True)
class ManifestFile:
    path: str
    size: int
    stamp: str = ""  # anything that changes when the content does, such as a time


@dataclass(frozen=True)
class Manifest:
    name: str
    label: str  # the name of the folder or file that the user chose
    files: Sequence[ManifestFile]

    @property
    def id(self) -> str:
        """The same files under the same name are the same upload, which is how one resumes."""
        return hashlib.sha256(json.dumps(asdict(self)).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Gap:
    """The server lacks a file of the manifest from this offset on."""

    file: int
    offset: int


class Uploads:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()
        self.manifest = lru_cache(maxsize=16)(self._read_manifest)

    def begin(self, manifest: Manifest) -> list[Gap]:
        _check_paths(manifest)
        folder = self._root / manifest.id
        with self._lock:
            (folder / "files").mkdir(parents=True, exist_ok=True)
            (folder / "manifest.tmp").write_text(json.dumps(asdict(manifest)))
            (folder / "manifest.tmp").replace(folder / "manifest.json")
        return self.gaps(manifest.id)

    def gaps(self, upload: str) -> list[Gap]:
        files = self.manifest(upload).files
        sizes = [self._received(upload, file) for file in files]
        return [Gap(n, max(size, 0)) for n, size in enumerate(sizes) if size < files[n].size]

    def write_pack(self, upload: str, pack: bytes) -> None:
        """A pack may be sent again, but may not leave a hole."""
        files = self.manifest(upload).files
        if not self.folder(upload).is_dir():
            raise ConflictError(f"Upload {upload} has been committed.")
        try:
            pieces = read_pack(pack)
        except ValueError as error:
            raise ProbeboardError(f"The pack cannot be read: {error}.") from None
        for piece, data in pieces:
            if piece.file >= len(files) or piece.offset + piece.size > files[piece.file].size:
                raise ProbeboardError("The pack holds bytes that the manifest does not list.")
            file = files[piece.file]
            if piece.offset > max(self._received(upload, file), 0):
                raise ConflictError(
                    f"{file.path}: the bytes before offset {piece.offset} are missing."
                )
            path = self._path(upload, file)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            with path.open("r+b") as stream:
                stream.seek(piece.offset)
                stream.write(data)

    def folder(self, upload: str) -> Path:
        return self._root / upload / "files"

    def remove(self, upload: str) -> None:
        shutil.rmtree(self._root / upload, ignore_errors=True)

    def _read_manifest(self, upload: str) -> Manifest:
        try:
            fields = json.loads((self._root / upload / "manifest.json").read_text())
        except FileNotFoundError:
            raise NotFoundError(f"There is no upload {upload}.") from None
        return Manifest(
            fields["name"], fields["label"], [ManifestFile(**f) for f in fields["files"]]
        )

    def _path(self, upload: str, file: ManifestFile) -> Path:
        return self.folder(upload).joinpath(*relative_parts(file.path))

    def _received(self, upload: str, file: ManifestFile) -> int:
        """-1 if the file has not been begun, which tells an empty file from a missing one."""
        try:
            return self._path(upload, file).stat().st_size
        except FileNotFoundError:
            return -1


def _check_paths(manifest: Manifest) -> None:
    files: set[tuple[str, ...]] = set()
    folders: set[tuple[str, ...]] = {()}
    for file in manifest.files:
        try:
            parts = relative_parts(file.path)
        except ValueError as error:
            raise InputError(ascii(file.path), str(error)) from None
        above = [parts[:depth] for depth in range(1, len(parts))]
        if parts in files or parts in folders or not files.isdisjoint(above):
            raise InputError(ascii(file.path), "the manifest lists it twice, or as a folder too")
        if file.size < 0:
            raise InputError(ascii(file.path), "its size is negative")
        files.add(parts)
        folders.update(above)
