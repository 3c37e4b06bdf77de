"""Uploads under way. The files on disk are their only state, so they outlive a restart."""

import os
import shutil
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from probeboard.core.errors import ProbeboardError
from probeboard.core.packs import Piece, read_pack
from probeboard.store.errors import ConflictError, NotFoundError
from probeboard.store.manifests import Manifest

_ABANDONED_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Gap:
    """The server lacks a file of the manifest from this offset on."""

    file: int
    offset: int


class Uploads:
    """A file is staged from its start in the manifest on, under its own path."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.manifest = lru_cache(maxsize=64)(self._read_manifest)

    def begin(self, manifest: Manifest) -> list[Gap]:
        upload = manifest.id
        self.folder(upload).mkdir(parents=True, exist_ok=True)
        draft = self._root / upload / uuid.uuid4().hex
        with suppress(FileNotFoundError):  # another client has just committed it
            draft.write_text(manifest.to_json())
            draft.replace(self._root / upload / "manifest.json")
        return self.gaps(upload, manifest)

    def gaps(self, upload: str, manifest: Manifest) -> list[Gap]:
        folder, gaps = self.folder(upload), []
        for index, file in enumerate(manifest.files):
            start = manifest.start(index)
            if start and start == file.size:
                continue
            staged = size_if_any(file.below(folder))
            if staged is None or start + staged < file.size:
                gaps.append(Gap(index, start + (staged or 0)))
        return gaps

    def whole_manifest(self, upload: str) -> Manifest:
        """Raises ConflictError unless every file has arrived."""
        manifest = self.manifest(upload)
        if gaps := self.gaps(upload, manifest):
            first = manifest.files[gaps[0].file].path
            raise ConflictError(f"{len(gaps):,} files have not arrived whole, such as {first}.")
        return manifest

    def write_pack(self, upload: str, pack: bytes) -> None:
        """A pack may be sent again, but may not leave a hole."""
        manifest, folder = self.manifest(upload), self.folder(upload)
        try:
            pieces = read_pack(pack)
        except ValueError as error:
            raise ProbeboardError(f"The pack cannot be read: {error}.") from None
        try:
            os.utime(folder)  # it is not abandoned
            for piece, data in pieces:
                _write_piece(manifest, folder, piece, data)
        except FileNotFoundError:
            raise ConflictError(f"Upload {upload} has been committed.") from None

    def folder(self, upload: str) -> Path:
        return self._root / upload / "files"

    def remove(self, upload: str) -> None:
        shutil.rmtree(self._root / upload, ignore_errors=True)

    def promised_bytes(self, apart_from: str | None = None) -> int:
        total = 0
        for folder in self._root.iterdir():
            with suppress(NotFoundError):
                total += self.manifest(folder.name).size if folder.name != apart_from else 0
        return total

    def sweep(self) -> None:
        for folder in self._root.iterdir():
            with suppress(FileNotFoundError):
                used_at = max(path.stat().st_mtime for path in (folder, *folder.iterdir()))
                if used_at < time.time() - _ABANDONED_SECONDS:
                    self.remove(folder.name)

    def _read_manifest(self, upload: str) -> Manifest:
        try:
            return Manifest.from_json((self._root / upload / "manifest.json").read_text())
        except FileNotFoundError:
            raise NotFoundError(f"There is no upload {upload}.") from None


def size_if_any(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return None


def _write_piece(manifest: Manifest, folder: Path, piece: Piece, data: memoryview) -> None:
    file = manifest.files[piece.file] if piece.file < len(manifest.files) else None
    if not file or not manifest.start(piece.file) <= piece.offset <= file.size - piece.size:
        raise ProbeboardError("The pack holds bytes that the manifest does not list.")
    path, at = file.below(folder), piece.offset - manifest.start(piece.file)
    if at > (size_if_any(path) or 0):
        raise ConflictError(f"{file.path}: the bytes before offset {piece.offset} are missing.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    with path.open("r+b") as stream:
        stream.seek(at)
        stream.write(data)
