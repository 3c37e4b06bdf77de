"""Runs one of `RUN_ANALYSES` on a stored run."""

from collections.abc import Callable
from functools import partial

from pydantic import TypeAdapter

from probeboard.analysis.run_analyses import RUN_ANALYSES
from probeboard.jobs.tasks import Plan, Write
from probeboard.store import Store, analyses


def plan(store: Store, job: int) -> Plan:
    with store.database.reading() as connection:
        inputs = analyses.of_job(connection, job)
    kind, dump = RUN_ANALYSES[inputs.kind], store.open_dump(inputs.target)

    def reduce(summaries: list[str]) -> Write:
        result = kind.conclude(dump, [*map(TypeAdapter(kind.summary).validate_json, summaries)])
        return partial(analyses.save_result, analysis=inputs.id, result=result)

    return Plan([partial(_summarise, kind.summary, task) for task in kind.tasks(dump)], reduce)


def _summarise(summary: type[object], task: Callable[[], object]) -> tuple[bytes, None]:
    return TypeAdapter(summary).dump_json(task()), None
