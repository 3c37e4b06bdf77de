"""Monitored runs: `Monitor`'s own files, and the CSVs of msprobe's monitor and gradient probe."""

import re
from collections.abc import Iterator
from importlib import import_module

from probeboard.core.folder_names import is_graph_rank, step_of
from probeboard.readers.limits import MAX_SEARCH_DEPTH
from probeboard.readers.places import Place
from probeboard.trace import Dump

_FILES = {
    "native": re.compile(r"rank\d{1,9}\.history\.probe"),
    "trainer_mon": re.compile(r"(actv|grad|param|exp_avg)[a-z_]*_\d+-\d+\.csv"),
    "grad_probe": re.compile(r"grad_summary_\d{1,9}\.csv"),
}


def recognise(place: Place) -> Dump | None:
    listing = list(_listing(place, MAX_SEARCH_DEPTH))
    for module, pattern in _FILES.items():
        files = [
            folder / name for folder, names in listing for name in names if pattern.fullmatch(name)
        ]
        if files:
            dump: Dump = import_module(f"{__name__}.{module}").describe(place, files)
            return dump
    return None


def _listing(place: Place, depth: int) -> Iterator[tuple[Place, list[str]]]:
    """It stays out of the folders in which other formats keep thousands of files."""
    if place.path.is_file():
        yield place.parent, [place.path.name]
        return
    folders, files = place.entries()
    yield place, files
    for name in folders if depth else ():
        if step_of(name) is None and not is_graph_rank(name) and name != "dump_tensor_data":
            yield from _listing(place / name, depth - 1)
