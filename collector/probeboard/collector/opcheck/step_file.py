"""Writes one step's checks, and the tensors that are saved with them."""

from __future__ import annotations

import hashlib
import os
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from probeboard.collector.files import AppendFile
from probeboard.collector.notices import Notices
from probeboard.core import capture
from probeboard.core.capture import NONE, Chunk, DamageError
from probeboard.core.opcheck.records import CHECKS_FILE, Check, Status, plain

_FLUSH_SECONDS = 1.0
_ALIGNMENT = 64


class StepFile:
    def __init__(self, folder: Path, header: dict[str, Any], notices: Notices) -> None:
        """It carries on a file that is already there, from its last whole chunk."""
        self._notices = notices
        self.finished: set[str] = set()  # the calls of a dump that have been replayed
        self._rows = AppendFile(folder / CHECKS_FILE, notices)
        self._tensors = AppendFile(folder / capture.TENSORS_FILE, notices)
        self.paths = (self._rows.path, self._tensors.path)
        self._lists: dict[str, list[Any]] = defaultdict(list)
        self._calls: Counter[str] = Counter()
        self._stacks: dict[int, int] = {}
        self._stack_count = self._notice_count = 0
        self._offsets: dict[bytes, int | None] = {}
        self._flushed_at = time.monotonic()
        if self._rows.path.is_file():
            self._carry_on()
        if not self._rows.size:
            self._rows.append(capture.MAGIC + Chunk(capture.HEAD, header).encode())

    def name_for(self, operator: str) -> str:
        self._calls[operator] += 1
        return f"{operator}.{self._calls[operator] - 1}"

    def add(self, check: Check, stacks: Sequence[Any]) -> None:
        """`check.stack` indexes `stacks`. A failure is written at once: a crash may follow."""
        if check.stack != NONE and check.stack not in self._stacks:
            self._stacks[check.stack] = self._stack_count
            self._stack_count += 1
            self._lists["stacks"].append(stacks[check.stack])
        self._lists["checks"].append(
            plain(replace(check, stack=self._stacks.get(check.stack, NONE)))
        )
        is_due = (
            check.status is Status.FAILED or time.monotonic() > self._flushed_at + _FLUSH_SECONDS
        )
        if is_due and check.origin is None:
            self._flush()

    def finish(self, origin: str) -> None:
        """A replayed call's checks share a chunk with this mark, so none is kept twice."""
        self._lists["finished"].append(origin)
        self._flush()

    def save(self, tensor: torch.Tensor) -> tuple[int, int] | None:
        dense = (
            tensor.detach().resolve_conj().reshape(-1).clone(memory_format=torch.contiguous_format)
        )
        data = dense.view(torch.uint8).numpy().data
        digest = hashlib.sha256(data).digest()
        if digest not in self._offsets:
            self._tensors.append(bytes(-self._tensors.size % _ALIGNMENT))
            self._offsets[digest] = self._tensors.append(data)
        offset = self._offsets[digest]
        return None if offset is None else (offset, zlib.crc32(data))

    def seal(self, skipped: Counter[str]) -> None:
        """Takes over the counts of calls that have no row. It may be added to, and sealed again."""
        self._flush()
        self._rows.append(Chunk(capture.END, {"skipped": dict(skipped)}).encode())
        skipped.clear()
        self.close()

    def close(self) -> None:
        self._rows.close()
        self._tensors.close()

    def _flush(self) -> None:
        warnings = self._notices.rows()[self._notice_count :]
        self._notice_count += len(warnings)
        fields = {**self._lists, "warnings": warnings}
        self._lists.clear()
        self._rows.append(Chunk(capture.ROWS, fields).encode())
        self._flushed_at = time.monotonic()

    def _carry_on(self) -> None:
        with self._rows.path.open("rb") as file, suppress(DamageError):
            for chunk in capture.read_chunks(file):
                self._rows.size = file.tell()
                self._calls.update(row["operator"] for row in chunk.fields.get("checks", ()))
                self._stack_count += len(chunk.fields.get("stacks", ()))
                self.finished.update(chunk.fields.get("finished", ()))
        os.truncate(self._rows.path, self._rows.size)
        if self._tensors.path.is_file():
            self._tensors.size = self._tensors.path.stat().st_size
