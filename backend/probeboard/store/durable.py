"""Puts files on disk, so that what the server has acknowledged outlasts a power cut."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")

_THREADS = 16  # a file system commits the syncs that wait at one time together


def sync(*paths: Path) -> None:
    """Files or folders. A new name is on disk only once its folder is."""
    map_files(_sync, paths)


def sync_tree(root: Path) -> None:
    sync(root, *root.rglob("*"))


def write_text(path: Path, text: str) -> None:
    """The file holds either all of the old text or all of the new."""
    draft = path.with_name(f"._{path.name}")
    draft.write_text(text, "utf-8")
    sync(draft)
    draft.replace(path)
    sync(path.parent)


def move(source: Path, root: Path, name: Path) -> None:
    """Put a file that is already on disk at `name` below `root`."""
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    source.replace(root / name)
    sync(*(root / folder for folder in name.parents))


def map_files(work: Callable[[_T], _R], files: Iterable[_T]) -> list[_R]:
    """Hashing and syncing release the GIL. Each thread takes a share, as there may be millions."""
    every = list(files)
    if len(every) < _THREADS:
        return [*map(work, every)]
    share = -(-len(every) // _THREADS)
    shares = (every[start : start + share] for start in range(0, len(every), share))
    with ThreadPoolExecutor(_THREADS) as pool:
        return [one for done in pool.map(lambda some: [*map(work, some)], shares) for one in done]


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
