"""Keeps the cycle collector out of loops that make millions of objects and no cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from probeboard.core.process import owns_process


@contextmanager
def kept_for_good() -> Iterator[None]:
    """For imports. What they make is never searched again: not at exit, nor in a forked worker."""
    with collection_paused():
        yield
        gc.freeze()


@contextmanager
def collection_paused() -> Iterator[None]:
    """Its passes over the growing heap would double the time of reading a dump."""
    pauses = owns_process() and gc.isenabled()
    if pauses:
        gc.disable()
    try:
        yield
    finally:
        if pauses:
            gc.enable()
