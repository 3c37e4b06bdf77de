"""Finds the files of an operator check."""

from dataclasses import dataclass, field
from functools import partial

from probeboard.core.capture import CALLS_FILE, START_FILE
from probeboard.core.errors import InputError
from probeboard.core.folder_names import Position, position_of, rank_within
from probeboard.core.opcheck.records import CHECKS_FILE, KIND
from probeboard.readers.assembly import refuse_several, split_numbered
from probeboard.readers.capture.layout import environment_of
from probeboard.readers.capture.records import read_header
from probeboard.readers.coverage import Coverage, Start, choice_of, read_starts
from probeboard.readers.limits import MAX_SEARCH_DEPTH
from probeboard.readers.opcheck.names import FREE_BENCHMARK, holds_pairs, reports_among
from probeboard.readers.places import Place
from probeboard.trace import Content, Dump, Snapshot


@dataclass
class _Found:
    own: list[Place] = field(default_factory=list)
    starts: list[Place] = field(default_factory=list)
    pairs: list[Place] = field(default_factory=list)  # folders that hold `npu` and `cpu`
    reports: list[Place] = field(default_factory=list)
    has_dump: bool = False


def recognise(place: Place) -> Dump | None:
    found = _Found()
    if place.path.is_dir():
        _search(place, found, MAX_SEARCH_DEPTH)
    elif place.path.suffix == ".probe" and read_header(place).get("kind") == KIND:
        found.own.append(place)
    elif place.path.suffix.lower() == ".csv":
        from probeboard.readers.opcheck.reports import is_report

        found.reports += filter(is_report, [place])
    starts = read_starts(found.starts, KIND)
    if found.own or any(start.header for start in starts):
        return _own_dump(place, found.own, starts)
    if found.has_dump or not (found.pairs or found.reports):
        return None  # a report that lies beside a dump must not hide it
    return _msprobe_dump(place, found)


def _search(folder: Place, found: _Found, depth: int) -> None:
    folders, files = folder.entries()
    if CHECKS_FILE in files:
        found.own.append(folder / CHECKS_FILE)
        return
    found.starts += [folder / name for name in files if START_FILE.fullmatch(name)]
    found.reports += [folder / name for name in reports_among(files)]
    if "dump.json" in files or CALLS_FILE in files:
        found.has_dump |= FREE_BENCHMARK not in files and not _is_empty_dump(folder)
    elif holds_pairs(folder, folders):
        found.pairs.append(folder)
    elif depth:
        for name in folders:
            _search(folder / name, found, depth - 1)


def _is_empty_dump(folder: Place) -> bool:
    """As the free benchmark leaves in a step where it found nothing."""
    path = folder.path / "dump.json"
    return path.is_file() and path.stat().st_size < 1024 and b"free_benchmark" in path.read_bytes()


def _own_dump(place: Place, files: list[Place], starts: list[Start]) -> Dump:
    from probeboard.readers.opcheck import own  # pydantic is too slow to import for every dump

    refuse_several(place, list({split_numbered(f.parent)[0]: f for f in files}.values()), "checks")
    headers = [own.checked_header(file) for file in files]
    snapshots = []
    for file, header in zip(files, headers, strict=True):
        step, rank = split_numbered(file.parent)[1]
        at = Position(header.get("step", step), header.get("rank", rank))
        if not all(type(number) is int and 0 <= number < 1 << 31 for number in at):
            raise InputError(file, "its step or rank is not a number")
        snapshots.append(Snapshot(*at, file.path.stat().st_size, partial(own.read_trace, file, at)))
    header = next(filter(None, [*headers, *(start.header for start in starts)]), {})
    coverage = Coverage(place)
    coverage.check_recorded_run(starts, header, files, snapshots)
    return Dump(
        place.label,
        KIND,
        "pytorch",
        frozenset({Content.STATISTICS}),
        sorted(snapshots, key=lambda one: (one.step, one.rank)),
        coverage.warnings,
        complete=not coverage.gaps,
        environment=environment_of(header),
        gaps=coverage.gaps,
        choice=choice_of(header),
    )


def _msprobe_dump(place: Place, found: _Found) -> Dump:
    from probeboard.readers.opcheck import pairs, reports

    reported = reports.Reported()
    for file in found.reports:
        reported.read(file, _position(file.parent))
    folders = {_position(folder): folder for folder in found.pairs}
    if len(folders) < len(found.pairs):
        refuse_several(place, found.pairs, "checks")
    snapshots = []
    for at in sorted({*folders, *reported.checks}):
        checks = list(reported.checks[at].values())
        read = partial(pairs.read_trace, place, at, folders.get(at), checks)
        snapshots.append(Snapshot(*at, len(checks), read))
    return Dump(
        place.label,
        KIND,
        "pytorch",
        frozenset({Content.TENSORS} if folders else ()),
        snapshots,
        reported.gaps + reported.warnings,
        complete=not reported.gaps,
    )


def _position(folder: Place) -> Position:
    names = folder.path.absolute().parts[-2:]
    dispatched = (rank_within(name) for name in names if name.startswith("msprobe_"))
    return position_of([*(f"rank{rank}" for rank in dispatched if rank is not None), *names])
