"""Traces that were joined from ranks or by token, and so belong to a comparison and to no rank."""

import threading
from collections.abc import Callable
from dataclasses import replace

from cachetools import LRUCache, cached
from sqlalchemy import Connection, select

from probeboard.analysis.align import Alignment
from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.layout.pairing import world_snapshots
from probeboard.analysis.layout.sharded_tensor import GatherPlan
from probeboard.analysis.options import CompareOptions
from probeboard.store import schema
from probeboard.store.blocks import pack, read_block
from probeboard.store.errors import NotFoundError
from probeboard.store.pairings import check_unchanged, joined_ranks, prepare_pairing
from probeboard.store.sheets import Sheet, Side
from probeboard.store.store import Store
from probeboard.store.traces import prepare_trace


def prepare_joined(analysis: int, comparison: TraceComparison) -> Callable[[Connection], None]:
    traces = comparison.alignment.target, comparison.alignment.golden
    plans = {_part(side): pack(plan) for side, plan in _plans_of(comparison.alignment).items()}
    write_pairing = prepare_pairing(analysis, comparison, **plans)

    def write(connection: Connection) -> None:
        row = connection.execute(select(schema.analyses).filter_by(id=analysis)).one()
        runs = row.target_id, row.golden_id
        for run, trace, rank in zip(runs, traces, joined_ranks(analysis), strict=True):
            prepare_trace(run, replace(trace, rank=rank))(connection)
        write_pairing(connection)

    return write


def gather_plan(store: Store, sheet: Sheet, side: Side) -> GatherPlan:
    """A joined trace's tensors lie in no one file. This says where their shards are."""
    stored = select(schema.blocks.c.id).filter_by(pairing_id=sheet.record.id, part=_part(side))
    if (block := sheet.connection.scalar(stored)) is None:
        return _inferred_again(store, sheet)[side]
    return read_block(sheet.connection, block, GatherPlan)


def _part(side: Side) -> str:
    return f"{side}_shards"


def _plans_of(alignment: Alignment) -> dict[Side, GatherPlan]:
    return {"target": GatherPlan.of(alignment.target), "golden": GatherPlan.of(alignment.golden)}


@cached(LRUCache(2), lambda store, sheet: (store, sheet.record.id), threading.Lock())
def _inferred_again(store: Store, sheet: Sheet) -> dict[Side, GatherPlan]:
    """For a result of the first release, which stored no plan."""
    # Most servers never need these.
    from probeboard.analysis.layout.execution import execute
    from probeboard.analysis.layout.plan import infer_plan

    worlds = []
    for snapshot in sheet.sides.values():
        of_run = world_snapshots(store.open_dump(snapshot.run_id))
        worlds += [one for one in of_run if one.step == snapshot.step]
    if len(worlds) < len(sheet.sides):
        raise NotFoundError(f"The files of step {sheet.record.step} are gone.")
    ours = select(schema.analyses.c.options).filter_by(id=sheet.record.analysis_id)
    options = CompareOptions.from_json(sheet.connection.scalar(ours) or {})
    alignment = execute(infer_plan(worlds[0], worlds[1], options.layout, options.mappings))
    check_unchanged(sheet.sides["target"], alignment.target)
    check_unchanged(sheet.sides["golden"], alignment.golden)
    return _plans_of(alignment)
