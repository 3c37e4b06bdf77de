"""Keeps a walk over mapped files from growing the process."""

from __future__ import annotations

import mmap


def release_pages(view: object) -> None:
    """Pages of a mapped file count as our memory until we hand them back.

    `view` is a mapping, or an array over one. Anything else is left alone.
    """
    while view is not None and not isinstance(view, mmap.mmap):
        view = getattr(view, "base", None)
    if view is not None and hasattr(view, "madvise") and memoryview(view).readonly:
        view.madvise(mmap.MADV_DONTNEED)
