"""Worker processes that do not outlive their parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from probeboard.core.process import can_fork, claim_process


def process_pool(workers: int, prepare: Callable[[], None] | None = None) -> ProcessPoolExecutor:
    """`prepare` runs in each worker as it starts."""
    # Forking is quickest, but it is not safe once a process has threads, as a server does.
    method = "fork" if can_fork() else "spawn"
    context = multiprocessing.get_context(method)
    return ProcessPoolExecutor(workers, context, _prepare_worker, (prepare,))


def _prepare_worker(prepare: Callable[[], None] | None) -> None:
    claim_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if prepare:
        prepare()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
