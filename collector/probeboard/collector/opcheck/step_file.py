"""Writes one step's checks, and the tensors that are saved with them."""

from __future__ import annotations

import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from probeboard.collector.files import ChunkFile, TensorFile
from probeboard.collector.notices import Notices
from probeboard.core import capture
from probeboard.core.capture import NONE, Chunk, DamageError
from probeboard.core.opcheck.records import CHECKS_FILE, Check, Status, plain

_FLUSH_SECONDS = 1.0


class StepFile:
    def __init__(self, folder: Path, header: dict[str, Any], notices: Notices) -> None:
        """It carries on a file that is already there, from its last whole chunk."""
        self.finished: set[str] = set()  # the calls of a dump that have been replayed
        self._rows = ChunkFile(folder / CHECKS_FILE, notices)
        tensors_name = header.get("tensors_file") or capture.tensors_file()
        self._tensors = TensorFile(folder / tensors_name, notices)
        self.paths = (self._rows.path, self._tensors.path)
        self._lists: dict[str, list[Any]] = defaultdict(list)
        self._calls: Counter[str] = Counter()
        self._stacks: dict[int, int] = {}
        self._stack_count = 0
        self._flushed_at = time.monotonic()
        if self._rows.path.is_file():
            self._carry_on()
        if not self._rows.size:
            self._rows.write(Chunk(capture.HEAD, header))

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
        offset = self._tensors.store(data)
        return None if offset is None else (offset, zlib.crc32(data))

    def seal(self, skipped: Counter[str]) -> None:
        """Takes over the counts of calls that have no row. It may be added to, and sealed again."""
        self._flush()
        self._rows.write(Chunk(capture.END, {"skipped": dict(skipped)}))
        skipped.clear()
        self.close()

    def close(self) -> None:
        self._rows.close()
        self._tensors.close()

    def _flush(self) -> None:
        fields = {**self._lists, "warnings": self._rows.new_warnings()}
        self._lists.clear()
        self._rows.write(Chunk(capture.ROWS, fields))
        self._flushed_at = time.monotonic()

    def _carry_on(self) -> None:
        with suppress(DamageError):
            for chunk in self._rows.earlier_chunks():
                self._calls.update(row["operator"] for row in chunk.fields.get("checks", ()))
                self._stack_count += len(chunk.fields.get("stacks", ()))
                self.finished.update(chunk.fields.get("finished", ()))
        self._tensors.carry_on()
