"""What a rank check has beyond the routes of every analysis."""

import threading

from cachetools import LRUCache, cached

from probeboard.analysis.agreement import StepView, scan_trace, view_step
from probeboard.analysis.reasons import Language
from probeboard.analysis.registry import RANKS, Runs
from probeboard.analysis.views.languages import translated
from probeboard.api.dependencies import App, Id, Reader
from probeboard.api.routing import api_router
from probeboard.store import Store, analyses
from probeboard.store.errors import NotFoundError
from probeboard.trace import Snapshot

router = api_router(f"/{RANKS.collection}", "rank checks")


@router.get("/{id}/steps/{step}")
def get_rank_step(
    app: App, connection: Reader, id: Id, step: Id, language: Language = "en"
) -> StepView:
    """The map and the collectives of any step, read from the run's files."""
    run = analyses.inputs(connection, RANKS.name, id).target
    dump = RANKS.choose(Runs(app.store.open_dump(run))).target
    if not (ranks := [one for one in dump.snapshots if one.step == step]):
        raise NotFoundError(f"Run {run} has no step {step}.")
    return translated(_view(app.store, run, ranks), language)


def _key(store: Store, run: int, ranks: list[Snapshot]) -> object:
    return store, run, *((one.step, one.rank, one.size) for one in ranks)


@cached(LRUCache(8), _key, threading.Lock())
def _view(store: Store, run: int, ranks: list[Snapshot]) -> StepView:
    return view_step([scan_trace(snapshot.read()) for snapshot in ranks])
