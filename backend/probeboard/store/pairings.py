"""Writes and deletes the aligned calls and rows of comparisons."""

import json

import numpy as np
from sqlalchemy import Connection, delete, insert, select

from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.diagnose import Status
from probeboard.analysis.measure import TensorMetrics
from probeboard.analysis.results import json_number
from probeboard.analysis.rollup import roll_up, worst_of_modules
from probeboard.store.database import insert_columns
from probeboard.store.errors import ConflictError
from probeboard.store.schema import analyses, cells, nodes, pair_rows, pairings, snapshots
from probeboard.trace import Trace
from probeboard.trace.arrays import ABSENT


def write_pairing(connection: Connection, analysis: int, comparison: TraceComparison) -> None:
    alignment, measures = comparison.alignment, comparison.measures
    rolled = roll_up(comparison)
    runs = connection.execute(select(analyses).where(analyses.c.id == analysis)).one()
    new = insert(pairings).values(
        analysis_id=analysis,
        step=alignment.target.step,
        rank=alignment.target.rank,
        target_snapshot_id=_snapshot(connection, runs.target_id, alignment.target),
        golden_snapshot_id=_snapshot(connection, runs.golden_id, alignment.golden),
        worst=int(rolled.worst.max(initial=Status.UNCHECKED)),
    )
    pairing = connection.execute(new.returning(pairings.c.id)).scalar_one()

    first_row = np.searchsorted(alignment.node, np.arange(len(alignment.target_call) + 1))
    described = ("name", "kind", "operator", "phase", "module", "micro_step")
    node_columns = {
        **{name: alignment.call_column(name) for name in described},
        **{name: getattr(alignment, name) for name in ("parent", "target_call", "golden_call")},
        **vars(rolled),
        "recomputed": alignment.call_column("repeats") != ABSENT,
        "first_row": first_row[:-1],
        "row_count": np.diff(first_row),
    }
    insert_columns(connection, nodes, pairing, node_columns)

    metrics = np.full(len(alignment), None)
    metrics[list(measures.metrics)] = [_as_json(figures) for figures in measures.metrics.values()]
    row_columns = {
        **{name: getattr(alignment, name) for name in ("node", "target_slot", "golden_slot")},
        "status": comparison.diagnosis.status,
        "evidence": measures.evidence,
        "error": measures.error,
        "tolerance": np.where(np.isnan(measures.error), np.nan, comparison.diagnosis.bound),
        "metrics": metrics,
    }
    insert_columns(connection, pair_rows, pairing, row_columns)
    insert_columns(connection, cells, pairing, vars(worst_of_modules(alignment, rolled)))


def delete_pairings(connection: Connection, analysis: int) -> None:
    owned = select(pairings.c.id).where(pairings.c.analysis_id == analysis)
    for table in (nodes, pair_rows, cells):
        connection.execute(delete(table).where(table.c.pairing_id.in_(owned)))
    connection.execute(delete(pairings).where(pairings.c.analysis_id == analysis))


def _snapshot(connection: Connection, run: int, trace: Trace) -> int:
    found = connection.execute(
        select(snapshots).filter_by(run_id=run, step=trace.step, rank=trace.rank)
    ).first()
    if not found or (found.call_count, found.slot_count) != (len(trace.calls), len(trace.slots)):
        raise ConflictError(f"{trace.label}: it has changed since its import. Import it again.")
    return int(found.id)


def _as_json(metrics: TensorMetrics) -> str:
    return json.dumps({name: json_number(value) for name, value in metrics._asdict().items()})
