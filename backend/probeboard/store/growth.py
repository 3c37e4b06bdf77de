"""Adds uploads to the files of a growing run.

Files only grow. Where an upload overlaps what is held, the two must agree, so a folder that was
written anew cannot be spliced onto the old one. A log of each appended span's checksum tells such
a folder from a held file that was damaged, which the upload then replaces.
"""

import json
import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from probeboard.core.errors import InputError
from probeboard.core.packs import OVERLAP_BYTES, checksum, crc32_stamp, read_span
from probeboard.store import durable
from probeboard.store.manifests import Manifest, ManifestFile
from probeboard.store.uploads import size_if_any


class _Span(NamedTuple):
    start: int
    stop: int
    stamp: str


class Growth(NamedTuple):
    added_bytes: int
    mended: list[str]


class GrowingFolder:
    """Good for as long as the caller holds the run's lock."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._log = folder, folder.with_name("checksums")

    def without_held_bytes(self, manifest: Manifest) -> Manifest:
        return replace(manifest, starts=[self._start(manifest, file) for file in manifest.files])

    def append(self, manifest: Manifest, staged: Path) -> Growth:
        """Doing it again after a crash completes it."""
        extended, mended = [], []
        for index, file in enumerate(manifest.files):
            start, size = manifest.start(index), size_if_any(file.below(self._folder))
            if (size or 0) < start:
                raise FileNotFoundError(file.path)
            if manifest.is_held(index):
                continue
            if not start and self._is_damaged(file):
                if not self._has_logged_spans(file, staged):
                    raise _differs(manifest, file)
                mended.append((file, size or 0))
            elif size and not self._continues(file, size, file.below(staged), start):
                raise _differs(manifest, file)
            elif size is None or size < file.size:
                extended.append((file, size, start))
        for file, size, start in [*extended, *((file, None, 0) for file, _ in mended)]:
            self._extend(file, size, file.below(staged), start)
        self.log([(file, size or 0) for file, size, _ in extended])
        self.log([(file, 0) for file, _ in mended])
        added = sum(file.size - (size or 0) for file, size, _ in extended)
        added += sum(file.size - size for file, size in mended)
        return Growth(added, [file.path for file, _ in mended])

    def log(self, appended: list[tuple[ManifestFile, int]]) -> None:
        """Note what each file holds from that offset on."""
        with self._log.open("a", encoding="utf-8") as log:
            for file, start in appended:
                stamp = crc32_stamp(read_span(file.below(self._folder), start, file.size))
                log.write(f"\n{json.dumps([file.path, start, file.size, stamp])}")

    def _start(self, manifest: Manifest, file: ManifestFile) -> int:
        path = file.below(self._folder)
        if path.is_dir() or any(parent.is_file() for parent in path.parents):
            raise _differs(manifest, file)
        size = size_if_any(path) or 0
        if size >= file.size and _has_stamp(path, file):
            return file.size
        if self._is_damaged(file):
            return 0
        if size >= file.size:
            raise _differs(manifest, file)
        return max(size - OVERLAP_BYTES, 0)

    def _continues(self, file: ManifestFile, size: int, staged: Path, start: int) -> bool:
        held, shared = file.below(self._folder), min(size, file.size)
        if file.is_hashed:
            rest = read_span(staged, shared - start, file.size - start)
            return file.agrees_with(chain(read_span(held, 0, shared), rest))
        overlap = min(shared - start, OVERLAP_BYTES)
        return [*read_span(held, start, start + overlap)] == [*read_span(staged, 0, overlap)]

    def _extend(self, file: ManifestFile, size: int | None, staged: Path, start: int) -> None:
        if size is None:
            durable.move(staged, self._folder, file.below(Path()))
            return
        with staged.open("rb") as source, file.below(self._folder).open("ab") as held:
            source.seek(size - start)
            shutil.copyfileobj(source, held, 1 << 20)
        durable.sync(file.below(self._folder))

    def _is_damaged(self, file: ManifestFile) -> bool:
        """A live upload never asks, since the log grows with the run."""
        if not file.is_hashed or not (spans := self._spans.get(file.path)):
            return False
        is_whole = size_if_any(file.below(self._folder)) == max(span.stop for span in spans)
        return not (is_whole and self._has_logged_spans(file, self._folder))

    def _has_logged_spans(self, file: ManifestFile, folder: Path) -> bool:
        return all(
            crc32_stamp(read_span(file.below(folder), start, stop)) == stamp
            for start, stop, stamp in self._spans[file.path]
        )

    @cached_property
    def _spans(self) -> dict[str, list[_Span]]:
        spans = defaultdict(list)
        with suppress(FileNotFoundError), self._log.open("rb") as log:
            for line in log:
                with suppress(ValueError):  # a crash can cut a line short
                    path, *span = json.loads(line)
                    spans[path].append(_Span(*span))
        return spans


def _has_stamp(path: Path, file: ManifestFile) -> bool:
    if not file.size:
        return True
    if file.is_hashed:
        return file.agrees_with(read_span(path, 0, file.size))
    tail = read_span(path, max(file.size - OVERLAP_BYTES, 0), file.size)
    return checksum(b"".join(tail)) == file.stamp


def _differs(manifest: Manifest, file: ManifestFile) -> InputError:
    return InputError(
        f"{manifest.label}/{file.path}",
        "it differs from what the server holds of this run. To upload the folder as a new run, "
        "delete its upload.json",
    )
