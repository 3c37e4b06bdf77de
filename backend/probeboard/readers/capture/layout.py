"""Finds the steps and ranks of one capture, and what each rank said about its run."""

from functools import partial
from itertools import product
from typing import Any

from probeboard.core import capture
from probeboard.core.errors import InputError
from probeboard.core.folder_names import rank_of, step_of
from probeboard.core.history import CAPTURE_FOLDER
from probeboard.core.masking import mask_environment
from probeboard.core.paths import is_clutter
from probeboard.core.warnings import Warn
from probeboard.readers.capture.records import check_version, read_header
from probeboard.readers.capture.snapshot import read_trace
from probeboard.readers.coverage import Coverage, choice_of, read_starts
from probeboard.readers.limits import MAX_SEARCH_DEPTH
from probeboard.readers.places import Place
from probeboard.readers.text import printable
from probeboard.trace import Content, Dump, Snapshot


def recognise(place: Place) -> Dump | None:
    if place.path.is_file():
        return _dump(place, [place], []) if place.path.suffix == ".probe" else None
    files: list[Place] = []
    starts: list[Place] = []
    _search(place, files, starts, MAX_SEARCH_DEPTH)
    roots = {start.path.parents[1] for start in starts}
    roots |= {file.path.absolute().parents[2] for file in files if _numbers_in_path(file)}
    if len({root.absolute() for root in roots}) > 1:
        first, second = sorted({root.name for root in roots} | {""})[-2:]
        raise InputError(
            place, f"it holds several captures, such as {first} and {second}. Give one at a time"
        )
    return _dump(place, files, starts) if files or starts else None


def _search(folder: Place, files: list[Place], starts: list[Place], depth: int) -> None:
    with folder.reading() as path:
        names = sorted(entry.name for entry in path.iterdir() if not is_clutter(entry.name))
    if capture.CALLS_FILE in names:
        files.append(folder / capture.CALLS_FILE)
    elif found := [folder / name for name in names if capture.START_FILE.fullmatch(name)]:
        starts += found
    elif depth and "dump.json" not in names:  # spares listing the tensors of an msprobe dump
        for name in names:
            is_monitors = name == CAPTURE_FOLDER and capture.RUN_FOLDER in names
            if (folder.path / name).is_dir() and not is_monitors:
                _search(folder / name, files, starts, depth - 1)


def _dump(place: Place, files: list[Place], start_files: list[Place]) -> Dump | None:
    starts = read_starts(start_files, capture.KIND)
    first = next((start for start in starts if start.header), None)
    header = first.header if first else next(filter(None, map(read_header, files)), {})
    check_version(first.file if first else place, header)
    if header.get("kind", capture.KIND) != capture.KIND or not (files or starts):
        return None
    environment = environment_of(header)
    snapshots = [_snapshot(file, _tf32_switches(environment)) for file in files]
    snapshots.sort(key=lambda one: (one.step, one.rank))
    coverage = Coverage(place)
    coverage.check_recorded_run(starts, header, files, snapshots)
    if not snapshots and not coverage.gaps:
        coverage.add(Warn.NO_STEP.about(place))
    content = header.get("content")
    return Dump(
        place.label,
        "probeboard",
        printable(str(header["framework"])) if "framework" in header else None,
        frozenset(one for one in Content if isinstance(content, list) and one.value in content),
        snapshots,
        coverage.warnings,
        complete=bool(snapshots) and not coverage.gaps,
        environment=environment,
        gaps=coverage.gaps,
        choice=choice_of(header),
    )


def environment_of(header: dict[str, Any]) -> dict[str, str]:
    facts = header.get("environment")
    texts = {name: str(value) for name, value in facts.items()} if isinstance(facts, dict) else {}
    return {printable(name): printable(text) for name, text in mask_environment(texts).items()}


def _tf32_switches(environment: dict[str, str]) -> frozenset[str] | None:
    """The kinds of product that may round to 11 bits. None on a device that did not say."""
    is_recorded = any(name.endswith(("_tf32", "_hf32")) for name in environment)
    if not is_recorded and environment.get("device.type", "").lower() != "cpu":
        return None
    return frozenset(
        kind
        for kind, mode in product(("conv", "matmul"), ("tf32", "hf32"))
        if environment.get(f"precision.{kind}_{mode}") == "True"
    )


def _numbers_in_path(file: Place) -> tuple[int, int] | None:
    folder = file.path.absolute().parent
    step, rank = step_of(folder.parent.name), rank_of(folder.name)
    return None if step is None or rank is None else (step, rank)


def _snapshot(file: Place, tf32: frozenset[str] | None) -> Snapshot:
    """A folder that was uploaded or packed alone has lost its name, so the file is asked."""
    numbers = _numbers_in_path(file)
    if numbers is None:
        header = read_header(file)
        numbers = header.get("step", 0), header.get("rank", 0)
        if not all(type(number) is int and 0 <= number < 1 << 31 for number in numbers):
            raise InputError(file, "its step or rank is not a number")
    return Snapshot(*numbers, file.path.stat().st_size, partial(read_trace, file, *numbers, tf32))
