"""Shares one piece of work among the cores, by forking where that is safe.

Threads would mostly wait for the GIL, and a pool would have to be sent the traces.
"""

import io
import os
import pickle
import shutil
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from tempfile import TemporaryFile
from typing import IO, TypeAlias, TypeVar

from probeboard.core.process import can_fork, cores

Write: TypeAlias = Callable[[IO[bytes]], None]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def write_in_turn(writes: Sequence[Write], file: IO[bytes]) -> None:
    """As if each were called in turn. Helpers draft the later ones while the first is written."""
    with ExitStack() as stack:
        helpers = [_start_helper(write, stack) if can_fork() else None for write in writes[1:]]
        for write, helper in zip(writes, [None, *helpers], strict=True):
            if helper and helper.succeeds():
                shutil.copyfileobj(helper.draft, file, 1 << 20)
            else:  # if only the helper was at fault, as with a full scratch disk, this will succeed
                write(file)


def shared_map(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """The results must pickle."""
    count = min(cores(), len(items))
    if count < 2 or not can_fork():
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(cores()) as pool:
            return list(pool.map(function, items))

    def write(share: int, file: IO[bytes]) -> None:
        pickle.dump([*map(function, items[share::count])], file)

    written = io.BytesIO()
    write_in_turn([partial(write, share) for share in range(count)], written)
    written.seek(0)
    shares = [pickle.load(written) for _ in range(count)]
    return [shares[place % count][place // count] for place in range(len(items))]


class _Helper:
    """A forked process that writes to a scratch file."""

    def __init__(self, write: Write, draft: IO[bytes]) -> None:
        self.draft = draft
        self._status: int | None = None
        self._process = os.fork()
        if not self._process:
            try:
                write(draft)
                draft.flush()
                os._exit(0)
            finally:
                os._exit(1)  # the parent then does it again, and reports what goes wrong

    def succeeds(self) -> bool:
        self._status = os.waitpid(self._process, 0)[1]
        self.draft.seek(0)
        return not self._status

    def close(self) -> None:
        if self._status is None:
            os.kill(self._process, signal.SIGKILL)
            os.waitpid(self._process, 0)


def _start_helper(write: Write, stack: ExitStack) -> _Helper | None:
    try:
        return stack.enter_context(closing(_Helper(write, stack.enter_context(TemporaryFile()))))
    except OSError:
        return None
