"""Decides how each pair of values is sharded, and which piece of a constant stands for all."""

import math

import numpy as np

from probeboard.analysis.layout.accumulator import DATA, MODEL
from probeboard.analysis.layout.distributed_run import DistributedRun
from probeboard.analysis.layout.shard_view import ShardView
from probeboard.analysis.layout.splits import UNCUT, Split, Vocabularies, find_splits
from probeboard.analysis.layout.survey import is_embedding
from probeboard.trace import CallKind, ValueKind
from probeboard.trace.arrays import ABSENT, Ints

Ways = list[tuple[Split, Split]]


def cut(ours: ShardView, theirs: ShardView) -> list[Ways]:
    """Give both views their likeliest splits. Return, by row, all that tie; none if none fits."""
    vocabularies, ties = _vocabularies(ours, theirs), []
    # Where a weight is padded, shards that look like terms of a sum are its logits.
    likely, owners = vocabularies and vocabularies._replace(penalty=-1.5), set[str | None]()
    for row in range(len(ours.slots)):
        left, right = ours.pieces(row), theirs.pieces(row)
        ways: Ways = []
        if left and right:
            ways = find_splits(left, right, likely if ours.module(row) in owners else vocabularies)
            if not ways and _is_flattened(ours, theirs, row):
                ways = find_splits(ours.flat(left, row), theirs.flat(right, row))
                ways = [(_flat(one), _flat(other)) for one, other in ways[:1]]
        ties.append(ways := ways or _by_size(ours, theirs, row))
        for side, view in enumerate((ours, theirs)):
            view.splits.append(ways[0][side] if ways else Split(view.form(row).shape, UNCUT, 1))
            if view.splits[row].padded and ours.is_state[row]:
                owners.add(ours.module(row))
    return ties


def _vocabularies(ours: ShardView, theirs: ShardView) -> Vocabularies | None:
    """None unless one is padded further than the other."""
    operators = ours.trace.calls.operator
    for row in np.flatnonzero(ours.is_state & (ours.kind != CallKind.UPDATE)).tolist():
        left, right = ours.form(row).shape, theirs.form(row).shape
        is_table = len(left) == 2 and is_embedding(operators[int(ours.call[row])])
        if is_table and left[1:] == right[1:]:
            lengths = _table_length(ours, row), _table_length(theirs, row)
            if lengths[0] != lengths[1]:
                stated = (view.run.hints.vocabulary for view in (ours, theirs))
                return Vocabularies(*lengths, min(*lengths, *filter(None, stated)))
    return None


def _table_length(view: ShardView, row: int) -> int:
    shards = view.extents[row, MODEL] if view.varies[row, MODEL] else 1
    return int(view.accumulator.lengths[view.slots[row], 0] * shards // view.count[row])


def _is_flattened(ours: ShardView, theirs: ShardView, row: int) -> bool:
    """An optimizer that works on a flat buffer gives each rank a run of a weight's elements."""
    views = ours, theirs
    is_flat = any(len(view.form(row).shape) == 1 for view in views)
    return is_flat and ours.kind[row] == CallKind.UPDATE


def _flat(split: Split) -> Split:
    """Nothing says which elements of a flattened weight a tensor-parallel rank has."""
    return split if split.axes[MODEL] is None else split._replace(axes=UNCUT)


def _by_size(ours: ShardView, theirs: ShardView, row: int) -> Ways:
    """Axes in another order, or a group of ranks that cuts two axes. Statistics still join."""
    views = (ours, theirs)
    if not any(view.varies[row].any() for view in views):
        # A call that some shares of the data left out has only the others' part.
        is_whole = all(one.extents[row, DATA] == one.accumulator.grid[DATA] for one in views)
        is_alike = ours.count[row] == theirs.count[row] and (is_whole or ours.is_state[row])
        if is_alike or ours.form(row).shape == theirs.form(row).shape:
            return [
                (Split(ours.form(row).shape, UNCUT, 1), Split(theirs.form(row).shape, UNCUT, 1))
            ]
    elif any(view.is_gradient[row] or view.is_partial_sum[row] for view in views):
        return []
    sizes = [view.accumulator.size[view.slots[row]] / view.count[row] for view in views]
    whole = max(
        size * h.accumulator.distinct(h.slots[row]) for size, h in zip(sizes, views, strict=True)
    )
    if not all(sizes):
        return []
    parts = [whole / size for size in sizes]
    if any(n % 1 or view.count[row] % n for n, view in zip(parts, views, strict=True)):
        return []
    whole_shape = next(
        (h.form(row).shape for h, n in zip(views, parts, strict=True) if n == 1), None
    )
    left, right = (
        Split(view.form(row).shape if n == 1 else whole_shape or (int(whole),), UNCUT, int(n))
        for n, view in zip(parts, views, strict=True)
    )
    return [(left, right)]


def choose_pieces(target: DistributedRun, golden: DistributedRun, ours: Ints, theirs: Ints) -> Ints:
    """For each pair of slots, the piece of the target to compare, or ABSENT if none will do."""
    accumulator, trace = target.accumulator, target.skeleton.trace
    pieces: Ints = accumulator.first_piece[ours].copy()
    first, other = accumulator.first["value"][ours], accumulator.furthest["value"][ours]
    wanted = golden.accumulator.first["value"][theirs]
    ways = math.prod(accumulator.grid) * math.prod(golden.accumulator.grid)
    is_wide = (trace.slots.kind == ValueKind.TENSOR) & (trace.slots.size > 1)
    takes_data = np.isin(trace.slots.call[ours], trace.slots.call[is_wide])
    takes_data |= trace.calls.kind[trace.slots.call[ours]] != CallKind.OPERATOR
    is_collective = np.isin(trace.slots.call[ours], list(trace.calls.communication))
    for row in np.flatnonzero((first != wanted) | (other != wanted)).tolist():
        is_setting = trace.slots.form_of(ours[row]).key.startswith("self.")
        if is_collective[row] or not takes_data[row]:  # such as a loss over the micro steps
            pieces[row] = ABSENT
        elif first[row] == other[row]:
            if _follows_layout(first[row], wanted[row], ways, is_setting):
                pieces[row] = ABSENT
        elif _is_index(first[row]) or wanted[row] not in (first[row], other[row]):
            pieces[row] = ABSENT
        elif first[row] == wanted[row]:
            pieces[row] = accumulator.furthest_piece[ours[row]]
    return pieces


def _is_index(value: object) -> bool:
    """An integer, or the text of a shape, a slice or a group."""
    return type(value) is int or (isinstance(value, str) and any(map(str.isdigit, value)))


def _follows_layout(ours: object, theirs: object, ways: int, is_setting: bool) -> bool:
    if type(ours) is not int or type(theirs) is not int:
        return _is_index(ours) and _is_index(theirs)
    least, most = sorted((ours, theirs))
    return is_setting or (least > 0 and ways % (most // math.gcd(least, most)) == 0)
