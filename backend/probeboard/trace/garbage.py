"""Keeps the cycle collector out of loops that make millions of objects and no cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def kept_for_good() -> Iterator[None]:
    """For imports. What they make is never searched again: not at exit, nor in a forked worker."""
    with collection_paused():
        yield
        gc.freeze()


@contextmanager
def collection_paused() -> Iterator[None]:
    """Its passes over the growing heap would double the time of reading a dump."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
