"""Files in, traces out. Each format is a module with a function `recognise(place)`.

It gives a `Dump`, or None for a place in another format, and raises for one that is unusable.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from probeboard.core.capture import RUN_FOLDER
from probeboard.core.errors import InputError
from probeboard.core.folder_names import rank_of, step_of
from probeboard.readers import archives
from probeboard.readers.limits import MAX_SEARCH_DEPTH
from probeboard.readers.places import Place
from probeboard.trace import Dump

__all__ = ["find_dump", "name_to_keep", "open_dump"]

# Imported in turn, so that a dump waits for no later format. Most formats have tensor files
# among their own, so those that need nothing else come last.
_FORMATS = (
    "histories",
    "capture",
    "opcheck",
    "msprobe",
    "graph",
    "legacy",
    "checkpoints",
    "folders",
)
_SHARD_INDEX = ".index.json"  # any other lone JSON file is msprobe's


def name_to_keep(name: str) -> str:
    """A safe name for one uploaded file, under which it is still recognised."""
    from probeboard.readers.tensors.files import SUFFIXES

    suffix = Path(name).suffix.lower()
    if suffix in (".json", ".pkl", ".probe", *SUFFIXES):
        return f"dump{suffix}"
    return "statistic.csv" if suffix == ".csv" else "archive.tar"  # told apart by content


def find_dump(path: Path, label: str | None = None, *, confined: bool = False) -> Dump:
    """Recognise the dump at or below `path`. Its snapshots are listed, not read.

    Messages call the path `label`. With `confined`, no link may lead outside its folder.
    """
    fence = (path.parent if path.is_file() else path).resolve() if confined else None
    # Steps and ranks are read from the names of folders, which `..` hides.
    place = Place(path.resolve() if ".." in path.parts else path, label or str(path), fence)
    if not path.exists():
        raise InputError(place, "there is no such file or folder")
    if dumps := _sharing_a_folder(place):
        return replace(dumps[0], beside=dumps[1:])
    for name in ["checkpoints"] if path.name.endswith(_SHARD_INDEX) else _FORMATS:
        if dump := _recognise(name, place):
            return _within_folder(dump, place)
    raise InputError(
        place,
        "found no dump here. Give a dump's root, a step or rank folder, a dump.json, "
        "a checkpoint, a folder of tensor files, or a zip or tar archive of one",
    )


def _recognise(format: str, place: Place) -> Dump | None:
    with place.reading():
        dump: Dump | None = import_module(f"{__name__}.{format}").recognise(place)
    return dump


def _sharing_a_folder(place: Place) -> list[Dump]:
    """The runs of `Probe`, `OpCheck` and `Monitor`, if several wrote here or just below."""
    folder = place
    for _ in range(MAX_SEARCH_DEPTH if place.path.is_dir() else 0):
        if any((folder.path / RUN_FOLDER).glob("rank*.*.start.json")):
            found = (_recognise(name, place) for name in ("capture", "opcheck", "histories"))
            return [dump for dump in found if dump]
        names = folder.entries()[0]
        if len(names) != 1:
            break
        folder /= names[0]
    return []


def _within_folder(dump: Dump, place: Place) -> Dump:
    """To give one step's or one rank's folder is to ask for no other."""
    choice = dump.choice
    for name in (place.parent if place.path.is_file() else place).path.absolute().parts[-2:]:
        if (step := step_of(name)) is not None and all(s.step == step for s in dump.snapshots):
            choice = choice._replace(steps=(range(step, step + 1),))
        if (rank := rank_of(name)) is not None and all(s.rank == rank for s in dump.snapshots):
            choice = choice._replace(ranks=frozenset({rank}))
    return replace(dump, choice=choice)


@contextmanager
def open_dump(path: Path) -> Iterator[Dump]:
    """Like `find_dump`, but an archive is unpacked for as long as the context lasts."""
    if not archives.is_archive(path):
        yield find_dump(path)
        return
    with TemporaryDirectory(prefix="probeboard-") as scratch:
        archives.unpack(path, Path(scratch), str(path))
        yield find_dump(Path(scratch), str(path))
