"""Stores a comparison of traces that were joined from many ranks, and so belong to no rank."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sqlalchemy import Connection, select

from probeboard.analysis.compare import TraceComparison
from probeboard.store.pairings import joined_ranks, prepare_pairing
from probeboard.store.schema import analyses
from probeboard.store.traces import prepare_trace


def prepare_joined(analysis: int, comparison: TraceComparison) -> Callable[[Connection], None]:
    """Its tensors are in no one file, so each trace is stored as having none."""
    traces, ranks = (
        (comparison.alignment.target, comparison.alignment.golden),
        joined_ranks(analysis),
    )
    write_pairing = prepare_pairing(analysis, comparison)

    def write(connection: Connection) -> None:
        runs = connection.execute(select(analyses).filter_by(id=analysis)).one()
        for run, trace, rank in zip((runs.target_id, runs.golden_id), traces, ranks, strict=True):
            slots = replace(trace.slots, location=np.full(len(trace.slots), None, object))
            prepare_trace(run, replace(trace, rank=rank, slots=slots))(connection)
        write_pairing(connection)

    return write
