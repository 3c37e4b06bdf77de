"""Finds the `step<N>/<rank folder>/dump.json` files of one dump."""

import re
from collections import defaultdict
from functools import partial
from typing import NamedTuple

from probeboard.core.errors import InputError
from probeboard.core.folder_names import process_of, rank_of, step_of
from probeboard.core.warnings import Clause, Warn
from probeboard.readers.assembly import refuse_several
from probeboard.readers.coverage import Coverage, steps_by_rank
from probeboard.readers.msprobe.snapshot import read_trace
from probeboard.readers.places import Place
from probeboard.readers.text import start_of_json
from probeboard.trace import Content, Dump, Snapshot
from probeboard.trace.dump import Gap

_RECORD_FILES = ("dump.json", "debug.json")
_SIDE_FILES = ("stack.json", "construct.json")
_FRAMEWORK = re.compile(r'"framework"\s*:\s*"(\w+)"|"type"\s*:\s*"(torch|mindspore)\.Tensor"')
_PEEK_BYTES = 1 << 18


class _Found(NamedTuple):
    file: Place
    root: str
    step: int
    rank: int | None  # None for a process outside any process group
    pid: int


def recognise(place: Place) -> Dump | None:
    files, lacking = _record_files(place)
    if not files:
        if lacking:
            raise InputError(lacking[0] / _RECORD_FILES[0], Clause.IS_MISSING())
        return None
    found = [_locate(file) for file in files]
    refuse_several(place, list({one.root: one.file for one in reversed(found)}.values())[::-1])
    coverage = Coverage(place)
    by_step: dict[int, list[_Found]] = defaultdict(list)
    for one in found:
        by_step[one.step].append(one)
    snapshots = [
        Snapshot(step, rank, file.path.stat().st_size, partial(read_trace, file, step, rank))
        for step in sorted(by_step)
        for rank, file in _number_ranks(by_step[step], coverage.warnings)
    ]
    for folder in lacking:
        missing = _locate(folder / _RECORD_FILES[0])
        gap = Gap(missing.rank, range(missing.step, missing.step + 1))
        coverage.add(Warn.FILE_MISSING.about(missing.file), gap)
    coverage.check_folders([*files, *(folder / _RECORD_FILES[0] for folder in lacking)])
    ranked = {one.step for one in found if one.rank is not None}
    coverage.check_ranks_have_all_steps(steps_by_rank(s for s in snapshots if s.step in ranked))
    framework, content = _peek(max(files, key=lambda file: file.path.stat().st_size))
    return Dump(
        place.label,
        "msprobe",
        framework,
        content,
        snapshots,
        coverage.warnings,
        not coverage.gaps,
        gaps=coverage.gaps,
    )


def _record_files(place: Place) -> tuple[list[Place], list[Place]]:
    """The files of records, and the folders that should have one and do not."""
    if place.path.is_file():
        return [place] if place.path.suffix.lower() == ".json" else [], []
    files, lacking = [], []
    for folder in place.folders_holding(frozenset(_RECORD_FILES + _SIDE_FILES)):
        present = [folder / name for name in _RECORD_FILES if (folder.path / name).is_file()]
        files += present[:1]
        if not present:
            lacking.append(folder)
    return files, lacking


def _locate(file: Place) -> _Found:
    folder = file.path.absolute().parent
    rank, pid = rank_of(folder.name), process_of(folder.name)
    if (rank, pid) != (None, None):
        folder = folder.parent
    if (step := step_of(folder.name)) is not None:
        folder = folder.parent
    return _Found(file, str(folder), step or 0, rank, pid or 0)


def _number_ranks(found: list[_Found], warnings: list[str]) -> list[tuple[int, Place]]:
    ranked = {one.rank: one.file for one in found if one.rank is not None}
    unranked = [one.file for one in sorted(found, key=lambda one: one.pid) if one.rank is None]
    if ranked:
        warnings += [Warn.UNRANKED_LEFT_OUT.about(file) for file in unranked]
        return sorted(ranked.items())
    if len(unranked) > 1:
        warnings.append(
            Warn.UNRANKED_NUMBERED.about(unranked[0].parent.parent, count=len(unranked))
        )
    return list(enumerate(unranked))


def _peek(file: Place) -> tuple[str | None, frozenset[Content]]:
    """The header cannot be trusted with this: a dump of checksums calls itself statistics."""
    text = start_of_json(file, _PEEK_BYTES)
    marks = {
        '"Max"': Content.STATISTICS,
        '"md5"': Content.CHECKSUMS,
        '"data_name"': Content.TENSORS,
    }
    named = _FRAMEWORK.search(text)
    framework = named and (named[1] or named[2].replace("torch", "pytorch"))
    return framework or None, frozenset(content for mark, content in marks.items() if mark in text)
