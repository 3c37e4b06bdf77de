"""Whether this process is ours, as the command's and its workers are, or a caller's.

Only in our own may we fork or pause the garbage collector.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_MOST_CORES = 8  # more only wait for the disk

_is_ours = False


def owns_process() -> bool:
    return _is_ours


def claim_process(is_ours: bool = True) -> None:
    global _is_ours
    _is_ours = is_ours


@contextmanager
def owning_process() -> Iterator[None]:
    was_ours = owns_process()
    claim_process()
    try:
        yield
    finally:
        claim_process(was_ours)


def can_fork() -> bool:
    if not owns_process() or sys.platform != "linux" or threading.active_count() > 1:
        return False
    return signal.getsignal(signal.SIGCHLD) is not signal.SIG_IGN  # else no exit status is kept


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(allowed or 1, _MOST_CORES)
