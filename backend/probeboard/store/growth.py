"""Adds an upload to the files of a growing run. The caller holds the run's lock.

Files only grow. Where an upload overlaps what is held, the two must agree, so a folder that was
written anew cannot be spliced onto the old one.
"""

import shutil
from dataclasses import replace
from pathlib import Path

from probeboard.core.errors import InputError
from probeboard.core.packs import OVERLAP_BYTES, checksum
from probeboard.store.manifests import Manifest, ManifestFile
from probeboard.store.uploads import size_if_any


def without_held_bytes(manifest: Manifest, held: Path) -> Manifest:
    return replace(manifest, starts=[_start(manifest, file, held) for file in manifest.files])


def append(manifest: Manifest, staged: Path, held: Path) -> int:
    """Returns the number of bytes added. Doing it again after a crash completes it."""
    additions = []
    for index, file in enumerate(manifest.files):
        start, size = manifest.start(index), size_if_any(file.below(held))
        overlap = min(min(size or 0, file.size) - start, OVERLAP_BYTES)
        if overlap and _read(file.below(held), start, overlap) != _read(
            file.below(staged), 0, overlap
        ):
            raise _differs(manifest, file)
        if size is None or size < file.size:
            additions.append((file, start, size))
    for file, start, size in additions:
        _extend(file.below(held), size, file.below(staged), start)
    return sum(file.size - (size or 0) for file, _, size in additions)


def _start(manifest: Manifest, file: ManifestFile, held: Path) -> int:
    path = file.below(held)
    if path.is_dir() or any(parent.is_file() for parent in path.parents):
        raise _differs(manifest, file)
    size = size_if_any(path) or 0
    if size < file.size:
        return max(size - OVERLAP_BYTES, 0)
    tail = min(file.size, OVERLAP_BYTES)
    if tail and checksum(_read(path, file.size - tail, tail)) != file.stamp:
        raise _differs(manifest, file)
    return file.size


def _extend(path: Path, size: int | None, staged: Path, start: int) -> None:
    if size is None:
        path.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(path)
        return
    with staged.open("rb") as source, path.open("ab") as file:
        source.seek(size - start)
        shutil.copyfileobj(source, file, 1 << 20)


def _read(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _differs(manifest: Manifest, file: ManifestFile) -> InputError:
    return InputError(
        f"{manifest.label}/{file.path}",
        "it differs from what the server holds of this run. To upload the folder as a new run, "
        "delete its upload.json",
    )
