"""Uploads under way. The files on disk are their only state, so they outlive a restart.

<id>/manifest.json
<id>/reserved        the bytes that it holds against the quota
<id>/files/          each file from its start in the manifest on, under its own path
<id>/receipt.json    instead of those, once it is committed
"""

import json
import os
import shutil
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from probeboard.core.errors import ProbeboardError
from probeboard.core.packs import Piece, read_pack, read_span, sha256_stamp
from probeboard.store import durable
from probeboard.store.errors import ConflictError, NotFoundError
from probeboard.store.manifests import Manifest, ManifestFile

_ABANDONED_SECONDS = 24 * 3600
_IDLE_SECONDS = 300


@dataclass(frozen=True)
class Gap:
    """The server lacks a file of the manifest from this offset on."""

    file: int
    offset: int


@dataclass(frozen=True)
class Receipt:
    run: int
    duplicate: bool = False  # the run already had these files
    mended: list[str] = field(default_factory=list)  # its damaged files, which were replaced


class Uploads:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.manifest = lru_cache(maxsize=64)(self._read_manifest)

    def begin(self, manifest: Manifest) -> list[Gap]:
        upload = manifest.id
        (self._root / upload / "receipt.json").unlink(missing_ok=True)
        self.folder(upload).mkdir(parents=True, exist_ok=True)
        self._write(upload, "manifest.json", manifest.to_json())
        return self.gaps(upload, manifest)

    def gaps(self, upload: str, manifest: Manifest) -> list[Gap]:
        folder, gaps = self.folder(upload), []
        for index, file in enumerate(manifest.files):
            start = manifest.start(index)
            if manifest.is_held(index):
                continue
            staged = size_if_any(file.below(folder))
            if staged is None or start + staged < file.size:
                gaps.append(Gap(index, start + (staged or 0)))
        return gaps

    def seal(self, upload: str) -> Manifest:
        """Verify the staged files and put them on disk. Raises ConflictError if any is lacking.

        Without a key, every file of the manifest that it returns is hashed.
        """
        manifest, folder = self.manifest(upload), self.folder(upload)
        if not folder.is_dir():
            raise NotFoundError(f"There is no upload {upload}.")
        if gaps := self.gaps(upload, manifest):
            first = manifest.files[gaps[0].file].path
            raise ConflictError(f"{len(gaps):,} files have not arrived whole, such as {first}.")

        def verified(index: int) -> ManifestFile:
            file = manifest.files[index]
            if manifest.start(index):
                return file
            path = file.below(folder)
            if not file.agrees_with(read_span(path, 0, file.size)):
                path.unlink()
                raise ConflictError(f"{file.path}: it changed during the upload. Upload it again.")
            if manifest.key or file.is_hashed:
                return file
            return replace(file, stamp=sha256_stamp(read_span(path, 0, file.size)))

        files = durable.map_files(verified, range(len(manifest.files)))
        durable.sync_tree(folder)
        return replace(manifest, files=files)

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
            raise ConflictError(f"Upload {upload} has been committed or cancelled.") from None

    def folder(self, upload: str) -> Path:
        return self._root / upload / "files"

    def remove(self, upload: str) -> None:
        shutil.rmtree(self._root / upload, ignore_errors=True)

    def keep_receipt(self, upload: str, receipt: Receipt) -> None:
        """For a client that repeats a commit whose answer it never got."""
        self.remove(upload)
        with suppress(OSError):  # without it, the client begins again
            self._write(upload, "receipt.json", json.dumps(asdict(receipt)))

    def receipt(self, upload: str) -> Receipt | None:
        with suppress(FileNotFoundError, ValueError):
            return Receipt(**json.loads((self._root / upload / "receipt.json").read_text()))
        return None

    def reserve(self, upload: str, size: int) -> None:
        self._write(upload, "reserved", str(size))

    def reserved_bytes(self, apart_from: str | None = None) -> int:
        total = 0
        for folder in self._root.iterdir():
            with suppress(FileNotFoundError, ValueError):
                total += int((folder / "reserved").read_text()) if folder.name != apart_from else 0
        return total

    def pause(self, upload: str) -> None:
        """It counts as idle from now on."""
        place, then = self._root / upload, time.time() - _IDLE_SECONDS - 1
        with suppress(FileNotFoundError):
            for path in (place, *place.iterdir()):
                os.utime(path, (then, then))

    def idle(self, seconds: float = _IDLE_SECONDS) -> list[str]:
        """Those that nothing has come for in that time, the longest idle first."""
        used_at = {}
        for place in self._root.iterdir():
            with suppress(FileNotFoundError):
                used_at[place.name] = max(one.stat().st_mtime for one in (place, *place.iterdir()))
        before = time.time() - seconds
        return sorted((one for one in used_at if used_at[one] < before), key=used_at.__getitem__)

    def sweep(self) -> None:
        for upload in self.idle(_ABANDONED_SECONDS):
            self.remove(upload)

    def _write(self, upload: str, name: str, text: str) -> None:
        draft = self._root / upload / uuid.uuid4().hex
        draft.parent.mkdir(exist_ok=True)
        draft.write_text(text, "utf-8")
        draft.replace(draft.with_name(name))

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
