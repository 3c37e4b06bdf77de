"""Narrows the runs of a comparison to some of their steps and ranks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from probeboard.analysis.options import Selection
from probeboard.core.errors import InputError, OptionError
from probeboard.core.history import Signs
from probeboard.trace import Dump
from probeboard.trace.dump import Gap
from probeboard.trace.history import History, MonitoredDump, RankLog


def narrowed(dumps: Sequence[Dump], steps: Selection, ranks: Selection) -> list[Dump]:
    """The first two are the target and the golden run. One of them must have each named number."""
    for axis, selection in (("step", steps), ("rank", ranks)):
        if selection.named:
            present = {number for dump in dumps[:2] for number in _numbers(dump, axis)}
            if absent := sorted(selection.named - present):
                have = f". Theirs go from {min(present)} to {max(present)}" if present else ""
                raise OptionError(f"{axis}s", f"neither run has {axis} {absent[0]}{have}")
    return [_narrowed(dump, steps, ranks) for dump in dumps]


def _numbers(dump: Dump, axis: str) -> set[int]:
    if not isinstance(dump, MonitoredDump):
        return {getattr(snapshot, axis) for snapshot in dump.snapshots}
    if axis == "rank":
        return {log.rank for log in dump.logs}
    return {step for log in dump.logs for step in log.read().steps.tolist()}


def _narrowed(dump: Dump, steps: Selection, ranks: Selection) -> Dump:
    dump = dump.excusing(lambda gap: not _is_asked_about(gap, steps, ranks))
    if not isinstance(dump, MonitoredDump):
        kept = [one for one in dump.snapshots if one.step in steps and one.rank in ranks]
        choice = dump.choice._replace(ranks=frozenset(ranks.named) or dump.choice.ranks)
        return replace(dump, snapshots=kept, choice=choice)
    logs = [log for log in dump.logs if log.rank in ranks]
    if ranks.named and not logs:
        raise InputError(dump.label, f"it has no rank among {ranks}")
    if steps.named:
        logs = [replace(log, read=partial(_read_steps, log, steps)) for log in logs]
    return replace(dump, logs=logs)


def _is_asked_about(gap: Gap, steps: Selection, ranks: Selection) -> bool:
    is_of_a_step = not steps.spans or any(
        first < gap.steps.stop and last >= gap.steps.start for first, last in steps.spans
    )
    return is_of_a_step and (gap.rank is None or gap.rank in ranks)


def _read_steps(log: RankLog, steps: Selection) -> History:
    whole = log.read()
    rows = np.array([step in steps for step in whole.steps.tolist()], bool)
    return replace(
        whole,
        steps=whole.steps[rows],
        offsets=whole.offsets[rows],
        widths=whole.widths[rows],
        signs=whole.signs and partial(_signs_of_steps, whole.signs, steps),
    )


def _signs_of_steps(
    signs: Callable[[list[str]], Iterator[tuple[int, Mapping[str, Signs]]]],
    steps: Selection,
    warnings: list[str],
) -> Iterator[tuple[int, Mapping[str, Signs]]]:
    return ((step, found) for step, found in signs(warnings) if step in steps)
