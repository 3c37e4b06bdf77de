"""Worker processes that do not outlive their parent."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor

from probeboard.core.process import can_fork, claim_process


def process_pool(workers: int) -> ProcessPoolExecutor:
    # Forking is quickest, but it is not safe once a process has threads, as a server does.
    method = "fork" if can_fork() else "spawn"
    return ProcessPoolExecutor(workers, multiprocessing.get_context(method), _prepare_worker)


def _prepare_worker() -> None:
    claim_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
