"""Traces that were joined from many ranks, and so belong to a comparison and to no rank."""

import threading
from collections.abc import Callable
from dataclasses import replace

from cachetools import LRUCache, cached
from sqlalchemy import Connection, select

from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.layout.pairing import world_snapshots
from probeboard.analysis.options import CompareOptions
from probeboard.store import schema
from probeboard.store.errors import NotFoundError
from probeboard.store.pairings import check_unchanged, joined_ranks, prepare_pairing
from probeboard.store.sheets import Sheet, Side
from probeboard.store.store import Store
from probeboard.store.traces import prepare_trace
from probeboard.trace import Trace


def prepare_joined(analysis: int, comparison: TraceComparison) -> Callable[[Connection], None]:
    traces = comparison.alignment.target, comparison.alignment.golden
    write_pairing = prepare_pairing(analysis, comparison)

    def write(connection: Connection) -> None:
        row = connection.execute(select(schema.analyses).filter_by(id=analysis)).one()
        runs = row.target_id, row.golden_id
        for run, trace, rank in zip(runs, traces, joined_ranks(analysis), strict=True):
            prepare_trace(run, replace(trace, rank=rank))(connection)
        write_pairing(connection)

    return write


@cached(LRUCache(2), lambda store, sheet: (store, sheet.record.id), threading.Lock())
def joined_again(store: Store, sheet: Sheet) -> dict[Side, Trace]:
    """For their tensors, which lie in no one file. Where each piece belongs is not stored."""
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
    traces: dict[Side, Trace] = {"target": alignment.target, "golden": alignment.golden}
    for side, trace in traces.items():
        check_unchanged(sheet.sides[side], trace)
    return traces
