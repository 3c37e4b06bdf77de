"""Joins a monitored run's ranks into one history, where two runs share out their work differently.

Norms of shards add up as squares. What only describes a rank's own batch is left out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from probeboard.core.history import BLANK, Quantity
from probeboard.trace import Dump
from probeboard.trace.arrays import Array
from probeboard.trace.history import (
    Columns,
    History,
    MonitoredDump,
    RankLog,
    logs_of,
    words_at_every_byte,
)

# An update is estimated from a sample, which is another in each shard.
_OF_WEIGHTS = (Quantity.WEIGHT, Quantity.GRADIENT, Quantity.FIRST_MOMENT, Quantity.SECOND_MOMENT)
_FIRST_RECORDS = slice(4)  # by then, shards that began as equal constants have parted
_SAME = 1e-4

_Table = tuple[Quantity, str, list[str], Array, Array]  # with names, values and what is known


def join_monitored(target: Dump, golden: Dump) -> tuple[Dump, Dump]:
    """As they are, if each rank does the same work as its namesake, or holds other layers."""
    dumps = target, golden
    if max(len(logs_of(dump)) for dump in dumps) == 1 or not all(map(_has_every_rank, dumps)):
        return dumps
    ours, theirs = (logs_of(dump)[0].read() for dump in dumps)
    if len(logs_of(target)) == len(logs_of(golden)) and _shards(ours) == _shards(theirs):
        return dumps
    for first, dump in zip((ours, theirs), dumps, strict=True):
        if logs_of(dump)[-1].read().parameters.keys() != first.parameters.keys():
            return dumps
    return _joined_dump(target), _joined_dump(golden)


def _has_every_rank(dump: Dump) -> bool:
    return dump.environment.get("distributed.world_size", "1") == str(len(logs_of(dump)))


def _shards(history: History) -> list[int]:
    """The sizes of this rank's parts of the gradients that are shared out."""
    signs = next(history.signs([]), (0, {}))[1] if history.signs else {}
    sharded = (name for name, one in history.parameters.items() if one.placement == "sharded")
    return [signs[name].size if name in signs else 0 for name in sharded]


def _joined_dump(dump: Dump) -> Dump:
    assert isinstance(dump, MonitoredDump)
    stamp = " ".join(log.stamp for log in dump.logs)
    return replace(dump, logs=[RankLog(0, stamp, partial(_joined, dump.logs))])


@np.errstate(all="ignore")
def _joined(logs: Sequence[RankLog]) -> History:
    ranks = [log.read() for log in logs]
    steps = ranks[0].steps
    for one in ranks:
        steps = np.intersect1d(steps, one.steps)
    ranks = [_at_steps(one, steps) for one in ranks]
    columns: Columns = {}
    cells = [np.zeros((len(steps), 0), np.uint32)]
    for quantity, statistic, names, values, known in (*_norms(ranks), *_means(ranks)):
        width = sum(map(len, columns.values()))
        if names:
            columns[quantity, statistic] = {name: width + at for at, name in enumerate(names)}
            values = np.where(np.isnan(values), np.nan, values).astype(np.float32)
            cells.append(np.where(known, values.view(np.uint32), np.uint32(BLANK)))
    table = np.hstack(cells)
    is_whole = not _shards(ranks[0])
    return replace(
        ranks[0],
        columns=columns,
        cells=words_at_every_byte(table.reshape(-1).view(np.uint8)),
        offsets=np.arange(len(steps)) * 4 * table.shape[1],
        widths=np.full(len(steps), table.shape[1]),
        signs=ranks[0].signs if is_whole or len(ranks) == 1 else None,
        warnings=[text for one in ranks for text in one.warnings],
        complete=all(one.complete for one in ranks),
    )


def _at_steps(history: History, steps: Array) -> History:
    rows = np.searchsorted(history.steps, steps)
    return replace(history, steps=steps, offsets=history.offsets[rows], widths=history.widths[rows])


def _norms(ranks: Sequence[History]) -> Iterator[_Table]:
    names = ranks[0].names(Quantity.WEIGHT)
    counted = list(_first_holders(ranks, names))
    for quantity in _OF_WEIGHTS:
        squares = np.zeros((len(ranks[0].steps), len(names)))
        known = np.zeros(squares.shape, bool)
        for history, is_counted in zip(ranks, counted, strict=True):
            curves = history.curves(quantity, "norm", names)
            squares += np.where(curves.known & is_counted, curves.values, 0).astype(float) ** 2
            known |= curves.known
        held = np.flatnonzero(known.any(axis=0))
        yield quantity, "norm", [names[at] for at in held], squares[:, held] ** 0.5, known[:, held]


def _first_holders(ranks: Sequence[History], names: list[str]) -> Iterator[Array]:
    """For each rank, by name: whether no lower rank has the same part of the weight."""
    is_replicated = np.array(
        [
            getattr(ranks[0].parameters.get(name), "placement", None) == "replicated"
            for name in names
        ]
    )
    seen: list[tuple[Array, Array]] = []
    for history in ranks:
        marks = history.curves(Quantity.WEIGHT, "fingerprint", names, _FIRST_RECORDS).values
        gradients = history.curves(Quantity.GRADIENT, "norm", names, _FIRST_RECORDS).values
        is_new = ~is_replicated | (not seen)
        for other_marks, other_gradients in seen:
            is_same = np.isclose(marks, other_marks, 0, 0, equal_nan=True)
            is_same &= np.isclose(gradients, other_gradients, _SAME, 0, equal_nan=True)
            is_new &= ~is_same.all(axis=0)
        seen += [(marks, gradients)] * bool(is_new.any())
        yield is_new


def _means(ranks: Sequence[History]) -> Iterator[_Table]:
    """An activation's root mean square stands in for its norm, which grows with the batch."""
    for quantity, source, statistic, power in (
        (Quantity.ACTIVATION, "rms", "norm", 2),
        (Quantity.SCALAR, "value", "value", 1),
    ):
        names = list(ranks[0].columns.get((quantity, source), ()))
        total, count = np.zeros((2, len(ranks[0].steps), len(names)))
        for history in ranks:
            curves = history.curves(quantity, source, names)
            total += np.where(curves.known, curves.values, 0).astype(float) ** power
            count += curves.known
        yield quantity, statistic, names, (total / count) ** (1 / power), count > 0
