"""What the three formats share."""

from collections.abc import Callable, Sequence
from pathlib import Path

from probeboard.core.errors import InputError
from probeboard.readers.places import Place
from probeboard.trace.history import History, RankLog


def log_of(rank: int, files: Sequence[Place], read: Callable[[], History]) -> RankLog:
    size = latest = 0
    for file in files:
        with file.reading() as path:
            status = path.stat()
        size, latest = size + status.st_size, max(latest, status.st_mtime_ns)
    return RankLog(rank, f"{files[0].path} {files[0]} {size} {latest}", read)


def check_one_run(place: Place, files: Sequence[Place]) -> None:
    """Each file lies two levels below the root of its run."""
    roots: set[Path] = {file.path.absolute().parent.parent for file in files}
    if len(roots) > 1:
        first, second, *_ = sorted(root.name for root in roots)
        cause = f"it holds several monitored runs, such as {first} and {second}. Give one at a time"
        raise InputError(place, cause)
