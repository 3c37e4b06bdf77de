"""What a run lacks: an end, a rank, or a step. Without all of them, silence proves nothing."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from probeboard.core import capture, presence
from probeboard.core.folder_names import process_of, rank_of, step_of
from probeboard.core.masking import mask_message
from probeboard.core.messages import about, from_json, said_again
from probeboard.core.opcheck.records import CHECKS_FILE
from probeboard.core.paths import EARLIER_RUNS
from probeboard.core.warnings import Warn
from probeboard.readers.limits import MAX_HEADER_BYTES
from probeboard.readers.places import Place
from probeboard.readers.text import printable
from probeboard.trace import Snapshot
from probeboard.trace.dump import ALL_STEPS, THE_END, Choice, Gap

_RECORD_FILES = {"dump.json", "debug.json", capture.CALLS_FILE, CHECKS_FILE}
_MAX_RANKS = 1 << 20
_MAX_GAPS = 10_000  # of one rank's steps. The last stands for all that follow


class Start(NamedTuple):
    """What one rank wrote as its run began."""

    file: Place
    rank: int
    header: dict[str, Any]  # empty if it cannot be read


def read_starts(files: Iterable[Place], kind: str) -> list[Start]:
    """By rank. Runs of other kinds may share the folder."""
    named = ((file, capture.START_FILE.fullmatch(file.path.name)) for file in files)
    starts = (Start(file, int(found[1]), _read_object(file)) for file, found in named if found)
    return sorted((s for s in starts if s.header.get("kind", kind) == kind), key=lambda s: s.rank)


def choice_of(header: Mapping[str, Any]) -> Choice:
    ranks, first = header.get("ranks"), header.get("first_step")
    return Choice(
        _ranges(header.get("steps")),
        frozenset(r for r in ranks if type(r) is int) if isinstance(ranks, list) else None,
        first if type(first) is int else 0,
    )


def notices(rows: object) -> list[tuple[str, bool]]:
    """Each warning, and whether it tells of lost evidence."""
    return [
        (_notice(row), bool(row.get("gap")))
        for row in (rows if isinstance(rows, list) else ())
        if isinstance(row, dict)
    ]


def _notice(row: dict[str, Any]) -> str:
    """Its code is believed only if that says just what its text does, once that is made safe."""
    text = printable(mask_message(str(row.get("text"))))
    with suppress(LookupError, TypeError, ValueError, AttributeError, RecursionError):
        if (coded := said_again(from_json(row))) == text:
            return coded
    return text


def steps_by_rank(snapshots: Iterable[Snapshot]) -> dict[int, set[int]]:
    steps = defaultdict(set)
    for snapshot in snapshots:
        steps[snapshot.rank].add(snapshot.step)
    return dict(steps)


@dataclass
class Coverage:
    """Gathers the gaps of the run at `place`, each with its warning."""

    place: Place
    warnings: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    def add(self, text: str, *gaps: Gap) -> None:
        self.warnings.append(text)
        self.gaps += gaps or [Gap()]

    def check_recorded_run(
        self,
        starts: Sequence[Start],
        header: Mapping[str, Any],
        files: Sequence[Place],
        snapshots: Sequence[Snapshot],
    ) -> None:
        """A capture or an operator check. One step's or one rank's folder lacks no other's."""
        steps = steps_by_rank(snapshots)
        listed = [self.check_end(start) for start in starts]
        for start, recorded in zip(starts, listed, strict=True):
            self.check_steps(start.rank, recorded or (), steps.get(start.rank, ()))
        if not starts or None in listed:
            self.check_ranks_have_all_steps(steps)
        if "run" not in header:  # a replay, which begins all its files first
            return
        is_root = bool(starts) or len(set().union(*steps.values())) > 1
        if is_root or len(steps) > 1 or step_of(self.place.path.name) is not None:
            self.check_ranks(header, {*steps, *(start.rank for start in starts)})
        if is_root:
            self.check_started(starts, steps)
        self.check_folders(files)

    def check_end(self, start: Start) -> tuple[range, ...] | None:
        """Return the steps that the rank says it recorded. The first release did not say."""
        end = start.file.parent / capture.end_file(start.file.path.name)
        rest = Gap(start.rank, THE_END)
        if not start.header:
            self.warnings.append(Warn.START_UNREADABLE.about(start.file))
        if presence.is_running(start.file.path):
            self.warnings.append(Warn.STILL_RUNNING.about(start.file))
            return None
        if not end.path.exists():
            unended = rest._replace(may_be_running=True)
            self.add(Warn.NOT_ENDED.about(start.file), unended)
            return None
        if not (ending := _read_object(end)):
            self.add(Warn.END_UNREADABLE.about(end), rest)
        if death := ending.get("died"):
            self.add(Warn.RANK_DIED.about(end, error=printable(str(death))), rest)
        for text, is_gap in notices(ending.get("warnings")):
            self.warnings.append(about(end, text))
            self.gaps += [Gap(start.rank)] * is_gap
        return _ranges(ending.get("steps"))

    def check_started(self, starts: Iterable[Start], ranks: Iterable[int]) -> None:
        if absent := sorted(set(ranks) - {start.rank for start in starts}):
            self.add(
                Warn.START_MISSING.about(self.place, file=capture.start_file(absent[0])),
                *map(Gap, absent),
            )

    def check_steps(self, rank: int, recorded: Iterable[range], found: Collection[int]) -> None:
        lost = (step for step in chain.from_iterable(recorded) if step not in found)
        if absent := list(islice(lost, _MAX_GAPS)):
            last = ALL_STEPS.stop if len(absent) == _MAX_GAPS else absent[-1] + 1
            self.add(
                Warn.RANK_LACKS_STEPS.about(
                    self.place, rank=rank, count=len(absent), step=absent[0]
                ),
                *(Gap(rank, range(step, step + 1)) for step in absent[:-1]),
                Gap(rank, range(absent[-1], last)),
            )

    def check_ranks_have_all_steps(self, steps: Mapping[int, Collection[int]]) -> None:
        """Where the writer lists no steps, the other ranks tell."""
        every = [range(step, step + 1) for step in sorted(set().union(*steps.values()))]
        for rank, found in steps.items():
            self.check_steps(rank, every, found)

    def check_ranks(self, header: Mapping[str, Any], found: Collection[int]) -> None:
        """The first release's captures do not say which ranks were chosen."""
        size, chosen = header.get("world_size"), choice_of(header).ranks
        if chosen is None and "ranks" in header and type(size) is int:
            chosen = frozenset(range(min(size, _MAX_RANKS)))
        if absent := sorted(set(chosen or ()).difference(found)):
            self.add(
                Warn.LACKS_RANKS.about(self.place, count=len(absent), rank=absent[0]),
                *map(Gap, absent),
            )

    def check_folders(self, files: Sequence[Place]) -> None:
        """A step's or a rank's folder that holds no records was begun and never filled."""
        filled = {file.path.parent for file in files}
        for step, folder in self._step_folders(files):
            if folder.path in filled:
                continue
            steps, (names, _) = range(step, step + 1), folder.entries()
            ranks = [name for name in names if (rank_of(name), process_of(name)) != (None, None)]
            if not ranks and not any(folder.path.parent.glob(f"{EARLIER_RUNS}/*/step{step}")):
                self.add(Warn.FOLDER_EMPTY.about(folder), Gap(None, steps))
            for name in ranks:
                inner = folder / name
                if inner.path not in filled and _RECORD_FILES.isdisjoint(inner.entries()[1]):
                    self.add(Warn.FOLDER_EMPTY.about(inner), Gap(rank_of(name), steps))

    def _step_folders(self, files: Sequence[Place]) -> list[tuple[int, Place]]:
        """Those that lie beside the first file's, as far as the user gave them."""
        below = files[0].path.relative_to(self.place.path).parts[:-1] if files else ()
        at = next((at for at, name in enumerate(below) if step_of(name) is not None), None)
        if at is None:
            folders = [self.place] if below else []
        else:
            root = self.place / "/".join(below[:at]) if at else self.place
            folders = [root / name for name in root.entries()[0]]
        return [(step, one) for one in folders if (step := step_of(one.path.name)) is not None]


def _ranges(rows: Any) -> tuple[range, ...] | None:
    try:
        return tuple(range(start, stop, stride) for start, stop, stride in rows)
    except (TypeError, ValueError):
        return None


def _read_object(place: Place) -> dict[str, Any]:
    with place.reading() as path, path.open("rb") as file:
        text = file.read(MAX_HEADER_BYTES)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}
