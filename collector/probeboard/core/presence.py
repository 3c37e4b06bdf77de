"""Tells a run that is still going from one that was killed: its writer holds a lock until it ends.

Where there are no locks, as on Windows and some network file systems, it counts as killed.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_held: dict[Path, BinaryIO] = {}


def announce(start: Path) -> None:
    """`start` is the rank's start file."""
    with suppress(OSError):
        withdraw(start)
        file = _held[start] = _lock_path(start).open("wb")
        _lock(file, exclusive=True)


def withdraw(start: Path) -> None:
    if file := _held.pop(start, None):
        with file, suppress(OSError):
            _lock_path(start).unlink()


def is_running(start: Path) -> bool:
    if not _lock_path(start).is_file():
        return False
    try:
        with _lock_path(start).open("rb") as file:
            _lock(file, exclusive=False)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _lock_path(start: Path) -> Path:
    return start.with_name(f"._{start.stem}.lock")  # readers and uploads pass it over


def _lock(file: BinaryIO, *, exclusive: bool) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)


def _let_go() -> None:
    """A data loader's forked worker may outlive its parent."""
    while _held:
        _held.popitem()[1].close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)
