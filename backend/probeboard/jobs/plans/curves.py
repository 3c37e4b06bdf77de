"""Compares two stored runs that were monitored."""

from functools import partial

from pydantic import TypeAdapter

from probeboard.analysis.curves import comparison
from probeboard.analysis.curves.pairs import pair_logs
from probeboard.jobs.tasks import Plan, Write
from probeboard.store import analyses
from probeboard.trace import Dump
from probeboard.trace.history import RankLog

_SUMMARY = TypeAdapter(comparison.RankComparison)


def plan(analysis: int, target: Dump, golden: Dump) -> Plan:
    def reduce(summaries: list[str]) -> Write:
        result = comparison.conclude(target, golden, [*map(_SUMMARY.validate_json, summaries)])
        return partial(analyses.save_result, analysis=analysis, result=result)

    return Plan([partial(_compare, *pair) for pair in pair_logs(target, golden)], reduce)


def _compare(target: RankLog, golden: RankLog) -> tuple[bytes, None]:
    return _SUMMARY.dump_json(comparison.compare_rank(target, golden)[0]), None
