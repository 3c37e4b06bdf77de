"""Runs an analysis of the registry on stored runs."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from pydantic import TypeAdapter

from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.options import CompareOptions
from probeboard.analysis.registry import ANALYSES, Runs
from probeboard.jobs.tasks import Plan, Write
from probeboard.store import Store, analyses, project_rules
from probeboard.store.joined import prepare_joined
from probeboard.store.pairings import prepare_pairing

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def plan(store: Store, job: int) -> Plan:
    with store.database.reading() as connection:
        inputs = analyses.of_job(connection, job)
    work = ANALYSES[inputs.kind].plan(open_runs(store, inputs))

    def reduce(summaries: list[str]) -> Write:
        result = work.conclude([*map(_adapter(work.summary).validate_json, summaries)])
        return partial(analyses.save_result, analysis=inputs.id, result=result)

    run = partial(_run, inputs.id, work.summarise, work.summary)
    return Plan([partial(run, task) for task in work.tasks], reduce)


def open_runs(store: Store, inputs: analyses.Inputs) -> Runs:
    golden, baseline = (
        None if run is None else store.open_dump(run) for run in (inputs.golden, inputs.baseline)
    )
    options = CompareOptions.from_json(inputs.options)
    if expected := project_rules.of_options(inputs.options):
        options = replace(options, rules=options.rules.over(expected, "the project's rules"))
    return Runs(store.open_dump(inputs.target), golden, baseline, options)


def _run(
    analysis: int, summarise: Callable[[Any], Any], summary: type[Any], task: Callable[[], Any]
) -> tuple[bytes, Write | None]:
    part, rows = task(), None
    if isinstance(part, TraceComparison):  # the only part that pages browse
        rows = (prepare_joined if part.layout else prepare_pairing)(analysis, part)
    return _adapter(summary).dump_json(summarise(part)), rows
