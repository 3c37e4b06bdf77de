"""The curves of monitored runs. They are read from the run's files, as far as those have come."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from fastapi import Query

from probeboard.analysis import health
from probeboard.analysis.curves import overview
from probeboard.analysis.curves.directions import compare_directions
from probeboard.analysis.curves.overview import Catalogue, CurveMap, Trend
from probeboard.analysis.curves.pairs import pair_logs, pair_names
from probeboard.analysis.reasons import Language
from probeboard.analysis.registry import HEALTH, Runs
from probeboard.analysis.results import Statement
from probeboard.analysis.views.languages import translated
from probeboard.api.dependencies import App, Id, Index, Reader, Services, Text
from probeboard.api.downloads import StoredComparison
from probeboard.api.routing import api_router
from probeboard.core.history import Quantity
from probeboard.jobs.plans.analyses import open_runs
from probeboard.store import analyses
from probeboard.store.errors import ConflictError, NotFoundError
from probeboard.trace.history import Curves, History, MonitoredDump, RankLog

router = api_router("", "monitored runs")

Width = Annotated[int, Query(ge=2, le=4000)]


@dataclass(frozen=True)
class CurrentHealth:
    headline: Statement
    result: health.HealthResult


@dataclass(frozen=True)
class Freshness:
    has_changed: bool


@router.get("/runs/{id}/health")
def get_current_health(app: App, id: Id, language: Language = "en") -> CurrentHealth:
    """The verdict on the steps that have arrived, for following a live run."""
    dump = _open(app, id)
    result = health.conclude(dump, _scan(tuple(dump.logs)))
    return translated(CurrentHealth(Statement.of(result.headline), result), language)


@router.get("/runs/{id}/curves")
def list_curves(app: App, id: Id, rank: Index = None) -> Catalogue:
    """The ranks, and what one of them recorded. Every route here defaults to the lowest rank."""
    logs = _open(app, id).logs
    return overview.catalogue(_read(_log_of(logs, rank)), [log.rank for log in logs])


@router.get("/runs/{id}/curves/trend")
def get_curve(
    app: App,
    id: Id,
    quantity: Quantity,
    name: Text = None,
    statistic: Text = None,
    rank: Index = None,
    first: Index = None,
    last: Index = None,
    points: Width = 1000,
) -> Trend:
    """One curve from step `first` to `last`, in about so many points, with every spike."""
    history = _read(_log_of(_open(app, id).logs, rank))
    recorded = pair_names(
        [name or ""], history.names(quantity)
    ).values()  # with DDP's prefix or not
    curve = history.curves(
        quantity, statistic, [*recorded] or [name or ""], history.rows_between(first, last)
    )
    return overview.trend(curve, points)


@router.get("/runs/{id}/curves/steps")
def get_step_map(
    app: App,
    id: Id,
    quantity: Quantity,
    statistic: Text = None,
    rank: Index = None,
    first: Index = None,
    last: Index = None,
    columns: Width = 200,
) -> CurveMap:
    """Layers against steps."""
    history = _read(_log_of(_open(app, id).logs, rank))
    rows = history.rows_between(first, last)
    return overview.over_steps(history, quantity, statistic, rows, columns)


@router.get("/runs/{id}/curves/ranks")
def get_rank_map(
    app: App,
    id: Id,
    quantity: Quantity,
    statistic: Text = None,
    first: Index = None,
    last: Index = None,
) -> CurveMap:
    """Layers against ranks."""
    histories = [_read(log) for log in _open(app, id).logs]
    return overview.over_ranks(histories, quantity, statistic, first, last)


@router.get("/comparisons/{id}/agreement")
def get_agreement(
    app: App,
    connection: Reader,
    id: Id,
    rank: Index = None,
    first: Index = None,
    last: Index = None,
    columns: Width = 200,
) -> CurveMap:
    """The share of equal gradient signs by parameter and step. A cell holds its lowest."""
    inputs = analyses.finished_comparison(connection, id)
    _open(app, inputs.target)
    partners = dict(pair_logs(*open_runs(app.store, inputs).dumps))
    ours = _log_of(list(partners), rank)
    return overview.lowest_over_steps(_agreement(ours, partners[ours]), first, last, columns)


@router.get("/comparisons/{id}/freshness")
def get_freshness(app: App, connection: Reader, id: Id) -> Freshness:
    """Whether the curves of two monitored runs are still those that were compared."""
    _open(app, analyses.finished_comparison(connection, id).target)
    return Freshness(not StoredComparison(app.store, connection, id).has_same_curves())


def _open(app: Services, run: int) -> MonitoredDump:
    dump = HEALTH.choose(Runs(app.store.open_arrived(run))).target
    if not isinstance(dump, MonitoredDump):
        raise ConflictError(f"Run {run} is not a monitored run.")
    return dump


def _log_of(logs: list[RankLog], rank: int | None) -> RankLog:
    for log in logs:
        if rank in (None, log.rank):
            return log
    raise NotFoundError(f"The run has no rank {rank}.")


@lru_cache(maxsize=64)
def _read(log: RankLog) -> History:
    return log.read()


@lru_cache(maxsize=16)
def _scan(logs: tuple[RankLog, ...]) -> list[health.HealthSummary]:
    return [task() for task in health.scans_of(logs)]


@lru_cache(maxsize=2)
def _agreement(ours: RankLog, theirs: RankLog) -> Curves:
    return compare_directions(_read(ours), _read(theirs)).shares
