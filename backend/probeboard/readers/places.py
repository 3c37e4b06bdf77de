"""A path together with the name by which the user knows it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from probeboard.core.errors import InputError
from probeboard.core.paths import is_clutter
from probeboard.core.warnings import Clause
from probeboard.readers.limits import MAX_SEARCH_DEPTH


@dataclass(frozen=True)
class Place:
    """An unpacked or uploaded file lies in a scratch folder, which no message should name."""

    path: Path
    label: str
    fence: Path | None = None  # links may not lead outside this folder

    def __str__(self) -> str:
        return self.label

    def __truediv__(self, name: str) -> "Place":
        return Place(self.path / name, f"{self.label.rstrip('/')}/{name}", self.fence)

    @property
    def parent(self) -> "Place":
        return Place(self.path.parent, str(Path(self.label).parent), self.fence)

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """Yield the path to read. What the system refuses becomes an InputError."""
        try:
            if self.fence and not self.path.resolve().is_relative_to(self.fence):
                raise InputError(self, Clause.LEADS_OUTSIDE())
            yield self.path
        except FileNotFoundError:
            raise InputError(self, Clause.IS_MISSING()) from None
        except OSError as error:
            raise InputError(self, Clause.SYSTEM_REFUSES(cause=error.strerror or error)) from None

    def is_readable_file(self) -> bool:
        """For an optional file, which may lie above the path that the user gave."""
        is_within = not self.fence or self.path.resolve().is_relative_to(self.fence)
        return is_within and self.path.is_file()

    def folders_holding(self, names: frozenset[str], depth: int = 0) -> Iterator["Place"]:
        """The outermost folders, here or below, that have a file with one of the names."""
        folders, files = self.entries()
        if not names.isdisjoint(files):
            yield self
        elif depth < MAX_SEARCH_DEPTH:
            for name in folders:
                yield from (self / name).folders_holding(names, depth + 1)

    def walk(self, depth: int = 0) -> Iterator[tuple["Place", list[str]]]:
        """Each folder here or below, outermost first, with the names of its files.

        A file stands for its folder, as if it were alone there.
        """
        if self.path.is_file():
            yield self.parent, [self.path.name]
            return
        folders, files = self.entries()
        yield self, files
        if depth < MAX_SEARCH_DEPTH:
            for name in folders:
                yield from (self / name).walk(depth + 1)

    def entries(self) -> tuple[list[str], list[str]]:
        """The names of this folder's folders and files, sorted, without clutter."""
        with self.reading() as path, os.scandir(path) as scan:
            found = sorted((one.name, one.is_dir()) for one in scan if not is_clutter(one.name))
        folders = [name for name, is_folder in found if is_folder]
        return folders, [name for name, is_folder in found if not is_folder]
