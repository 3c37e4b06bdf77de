"""Writes and deletes the compared steps and ranks of comparisons."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, delete, insert, select, union, update

from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.diagnose import Status
from probeboard.analysis.views.heatmaps import ModuleCells
from probeboard.analysis.views.outline import Outline, outline_of_comparison
from probeboard.analysis.views.rows import ComparedRows, Flows
from probeboard.analysis.views.token_map import TokenCells
from probeboard.store.blocks import pack, write_blocks
from probeboard.store.database import insert_row
from probeboard.store.errors import ConflictError
from probeboard.store.schema import analyses, pairings, snapshots
from probeboard.store.schema.trace_tables import is_recorded
from probeboard.trace import Trace

_KEPT = -(1 << 30)  # a joined trace's rank is this less its id


def pack_sheet(outline: Outline, rows: Flows) -> dict[str, bytes]:
    return {"outline": pack(outline), "rows": pack(rows), "modules": pack(ModuleCells.of(outline))}


def joined_ranks(analysis: int) -> tuple[int, int]:
    """Under which the target's and the golden run's joined traces are first written."""
    return -2 * analysis - 1, -2 * analysis - 2


def prepare_pairing(
    analysis: int, comparison: TraceComparison, **more_blocks: bytes
) -> Callable[[Connection], None]:
    """Do the work now, and return the write, so that the database is not locked meanwhile."""
    target, golden = comparison.alignment.target, comparison.alignment.golden
    outline = outline_of_comparison(comparison)
    packed = pack_sheet(outline, ComparedRows.of(comparison)) | more_blocks
    if cells := TokenCells.of(comparison):
        packed["tokens"] = pack(cells)
    ranks = joined_ranks(analysis) if comparison.layout else (target.rank, golden.rank)

    def write(connection: Connection) -> None:
        runs = connection.execute(select(analyses).filter_by(id=analysis)).one()
        new = insert(pairings).values(
            analysis_id=analysis,
            step=target.step,
            rank=target.rank,
            target_snapshot_id=_snapshot(connection, runs.target_id, target, ranks[0]),
            golden_snapshot_id=_snapshot(connection, runs.golden_id, golden, ranks[1]),
            worst=int(outline.worst.max(initial=Status.UNCHECKED)),
        )
        pairing = insert_row(connection, new)
        write_blocks(connection, packed, pairing_id=pairing)
        if comparison.layout:  # each rank of a step may have been joined by token, on its own
            written = (
                snapshots.c.step.in_((target.step, golden.step)),
                snapshots.c.rank.in_(ranks),
            )
            connection.execute(
                update(snapshots).where(*written).values(rank=_KEPT - snapshots.c.id)
            )

    return write


def delete_pairings(connection: Connection, analysis: int) -> None:
    ours = pairings.c.analysis_id == analysis
    is_compared = snapshots.c.id.in_(
        union(
            *(
                select(side).where(ours)
                for side in (pairings.c.target_snapshot_id, pairings.c.golden_snapshot_id)
            )
        )
    )
    joined = connection.scalars(select(snapshots.c.id).where(is_compared, ~is_recorded)).all()
    connection.execute(delete(pairings).where(ours))
    for snapshot in joined:
        connection.execute(delete(snapshots).filter_by(id=snapshot))


def check_unchanged(snapshot: Any, trace: Trace) -> None:
    """A dump that was imported in place can be overwritten behind our back."""
    stored = snapshot and (snapshot.call_count, snapshot.slot_count)
    if stored != (len(trace.calls), len(trace.slots)):
        raise ConflictError(f"{trace.label}: it has changed since its import. Import it again.")


def _snapshot(connection: Connection, run: int, trace: Trace, rank: int) -> int:
    query = select(snapshots).filter_by(run_id=run, step=trace.step, rank=rank)
    found: Any = connection.execute(query).first()
    check_unchanged(found, trace)
    return int(found.id)
