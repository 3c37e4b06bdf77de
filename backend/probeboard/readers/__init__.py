"""Files in, traces out. Each format is a function in `_FORMATS`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from probeboard.core.errors import InputError
from probeboard.readers import archives, checkpoints, folders, graph, legacy, msprobe
from probeboard.readers.places import Place
from probeboard.readers.tensors.files import SUFFIXES as TENSOR_SUFFIXES
from probeboard.trace import Dump

__all__ = ["find_dump", "name_to_keep", "open_dump"]

# Each returns None for a place that is not in its format, and raises if it is but is unusable.
# Most formats have tensor files among their own, so those that need nothing else come last.
_FORMATS: tuple[Callable[[Place], Dump | None], ...] = (
    checkpoints.recognise_index,
    msprobe.recognise,
    graph.recognise,
    legacy.recognise,
    checkpoints.recognise,
    folders.recognise,
)


def name_to_keep(name: str) -> str:
    """A safe name for one uploaded file, under which it is still recognised."""
    suffix = Path(name).suffix.lower()
    if suffix in (".json", ".pkl", *TENSOR_SUFFIXES):
        return f"dump{suffix}"
    return "statistic.csv" if suffix == ".csv" else "archive.tar"  # told apart by content


def find_dump(path: Path, label: str | None = None, *, confined: bool = False) -> Dump:
    """Recognise the dump at or below `path`. Its snapshots are listed, not read.

    Messages call the path `label`. With `confined`, no link may lead outside it.
    """
    place = Place(path, label or str(path), path.resolve() if confined else None)
    if not path.exists():
        raise InputError(place, "there is no such file or folder")
    for recognise in _FORMATS:
        with place.reading():
            dump = recognise(place)
        if dump is not None:
            return dump
    raise InputError(
        place,
        "found no dump here. Give a dump's root, a step or rank folder, a dump.json, "
        "a checkpoint, a folder of tensor files, or a zip or tar archive of one",
    )


@contextmanager
def open_dump(path: Path) -> Iterator[Dump]:
    """Like `find_dump`, but an archive is unpacked for as long as the context lasts."""
    if not archives.is_archive(path):
        yield find_dump(path)
        return
    with TemporaryDirectory(prefix="probeboard-") as scratch:
        archives.unpack(path, Path(scratch), str(path))
        yield find_dump(Path(scratch), str(path))
