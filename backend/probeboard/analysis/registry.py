"""The kinds of run, and the analyses that take each. Python, the CLI and the jobs all start here.

An analysis imports its code only when it is planned, so a command waits for no other's.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from importlib import import_module
from typing import Any, Generic, NamedTuple, TypeVar

from probeboard.analysis.narrowing import narrowed
from probeboard.analysis.options import NO_OPTIONS, CompareOptions
from probeboard.analysis.results import Result, Verdict
from probeboard.core.errors import InputError, OptionError
from probeboard.trace import Dump, history

_Part = TypeVar("_Part")
_Summary = TypeVar("_Summary")


class RunKind(Enum):
    """The value is how messages name it."""

    CALLS = "a dump"  # a checkpoint and a folder of tensors are traces of calls too
    TENSOR = "a tensor file"
    OPERATOR_CHECK = "the output of an operator check"
    MONITORED = "a monitored run"

    @classmethod
    def of(cls, format: str | None) -> "RunKind":
        """From the format that a reader gave its `Dump`, which the database keeps."""
        return _KINDS.get(format or "", cls.CALLS)


_KINDS = {
    "tensor": RunKind.TENSOR,
    "opcheck": RunKind.OPERATOR_CHECK,
    **dict.fromkeys(history.FORMATS, RunKind.MONITORED),
}


class Runs(NamedTuple):
    """What an analysis is given."""

    target: Dump
    golden: Dump | None = None
    baseline: Dump | None = None
    options: CompareOptions = NO_OPTIONS

    @property
    def dumps(self) -> list[Dump]:
        return [dump for dump in self[:3] if isinstance(dump, Dump)]

    @property
    def kind(self) -> RunKind:
        """Traces of different kinds meet as plain calls."""
        ours, theirs = (RunKind.of(one.format) for one in (self.target, self.golden or self.target))
        return ours if ours is theirs else RunKind.CALLS

    def of_kind(self, kind: RunKind) -> "Runs | None":
        """The runs of that kind in the same folders, if each has one."""
        found = {}
        for role, dump in zip(self._fields, self[:3], strict=False):
            if isinstance(dump, Dump):
                kinds = {RunKind.of(one.format): one for one in (dump, *dump.beside)}
                if kind not in kinds:
                    return None
                found[role] = replace(kinds.pop(kind), beside=[*kinds.values()])
        return self._replace(**found)  # type: ignore[arg-type]


@dataclass(frozen=True)
class MapReduce(Generic[_Part, _Summary]):
    """Each task gives one part, such as a compared step and rank, from which tables are made.

    Only a part's small summary is kept for the conclusion. The tasks and `summarise` pickle.
    """

    tasks: Sequence[Callable[[], _Part]]  # in a fixed order
    summarise: Callable[[_Part], _Summary]
    summary: type[_Summary]
    conclude: Callable[[Sequence[_Summary]], Result]


class Method(NamedTuple):
    """How an analysis treats one kind of run."""

    plan: Callable[[Runs], MapReduce[Any, Any]]
    refuses: Mapping[str, str] = {}  # the options that mean nothing to it, each with the cause


@dataclass(frozen=True, kw_only=True)
class Analysis:
    name: str  # stored with each analysis, so it never changes
    noun: str
    collection: str  # the path of its routes and its page
    results: Sequence[str]  # `module.Class` below this package
    methods: Mapping[RunKind, Method]
    advice: str = ""  # for one who gives it another kind of run
    least_ranks: int = 0  # for the dashboard to offer it

    @property
    def result(self) -> Any:
        """The type of its result, which may be a union."""
        names = (name.rpartition(".") for name in self.results)
        first, *rest = (vars(import_module(f"{__package__}.{at}"))[name] for at, _, name in names)
        return first | rest[0] if rest else first

    def suits(self, format: str | None, ranks: int) -> bool:
        return RunKind.of(format) in self.methods and ranks >= self.least_ranks

    def choose(self, runs: Runs) -> Runs:
        """Where runs of several kinds share a folder, the first kind that it takes and all have."""
        shared = next(filter(None, (runs.of_kind(kind) for kind in self.methods)), None)
        return shared if shared and any(dump.beside for dump in runs.dumps) else runs

    def check(self, runs: Runs, outputs: Iterable[str] = ()) -> None:
        """Raises InputError unless it takes these runs, with their options and these outputs."""
        for dump in runs.dumps:
            if (kind := RunKind.of(dump.format)) is RunKind.MONITORED and kind not in self.methods:
                require_calls(dump)
            if kind not in self.methods:
                wanted = next(iter(self.methods)).value
                raise InputError(dump.label, f"it is not {wanted}. {self.advice}")
        monitored = [one for one in runs.dumps if RunKind.of(one.format) is RunKind.MONITORED]
        if monitored and (others := [one for one in runs.dumps if one not in monitored]):
            cause = f"it is a monitored run, and {others[0].label} is not"
            raise InputError(monitored[0].label, cause)
        refused = self.methods[runs.kind].refuses
        for option in (*["baseline"] * bool(runs.baseline), *runs.options.given, *outputs):
            if option in refused:
                raise OptionError(option, refused[option])

    def plan(self, runs: Runs) -> MapReduce[Any, Any]:
        self.check(runs := self.choose(runs))
        return self.methods[runs.kind].plan(runs)


def require_calls(dump: Dump) -> None:
    """For what needs calls, and must not take their absence for a clean run."""
    if RunKind.of(dump.format) is RunKind.MONITORED:
        cause = "it is a monitored run, which records no calls. Use `probeboard health`"
        raise InputError(dump.label, cause)


def _compare_calls(runs: Runs) -> MapReduce[Any, Any]:
    from probeboard.analysis import compare
    from probeboard.analysis.layout.pairing import pair_runs
    from probeboard.analysis.pair_task import PairTask

    options = runs.options
    target, golden, *baseline = narrowed(runs.dumps, options.steps, options.ranks)
    paired = pair_runs(target, golden, *baseline, join=options.layout_file is not None)
    snapshots = zip(paired.pairs, paired.baselines, strict=True)
    return MapReduce(
        [PairTask(*pair, known_good, options) for pair, known_good in snapshots],
        compare.TraceComparison.summary,
        compare.ComparisonSummary,
        partial(compare.conclude, paired),
    )


def _compare_captures(runs: Runs) -> MapReduce[Any, Any]:
    """A few captured steps may agree while the runs that were monitored beside them part."""
    calls, monitored = _compare_calls(runs), runs.of_kind(RunKind.MONITORED)
    if monitored is None or runs.options.given:
        return calls
    passes = (Verdict.IDENTICAL, Verdict.NOISE)

    def conclude(summaries: Sequence[Any]) -> Result:
        if (result := calls.conclude(summaries)).verdict not in passes:
            return result
        curves = _compare_curves(monitored._replace(baseline=None))
        whole = curves.conclude([curves.summarise(task()) for task in curves.tasks])
        return result if whole.verdict in passes else whole

    return replace(calls, conclude=conclude)


def _compare_tensors(runs: Runs) -> MapReduce[Any, Any]:
    from probeboard.analysis.elements import Tolerances, compare_tensors

    calls, (atol, rtol) = _compare_calls(runs), (runs.options.atol, runs.options.rtol)
    given = None if (atol, rtol) == (None, None) else Tolerances(atol or 0.0, rtol or 0.0)

    def conclude(summaries: Sequence[Any]) -> Result:
        result: Any = calls.conclude(summaries)
        ours, theirs = (dump.snapshots[0].read() for dump in runs.dumps[:2])
        return compare_tensors(result, ours, theirs, given)

    return MapReduce(calls.tasks, calls.summarise, calls.summary, conclude)


def _compare_curves(runs: Runs) -> MapReduce[Any, Any]:
    from probeboard.analysis.curves import comparison
    from probeboard.analysis.curves.pairs import pair_logs
    from probeboard.analysis.layout.histories import join_monitored

    target, golden = join_monitored(*narrowed(runs.dumps, runs.options.steps, runs.options.ranks))
    return MapReduce(
        [partial(comparison.compare_rank, *pair) for pair in pair_logs(target, golden)],
        comparison.ComparedRank.summarise,
        comparison.RankComparison,
        partial(comparison.conclude, target, golden),
    )


def _find_overflow(runs: Runs) -> MapReduce[Any, Any]:
    from probeboard.analysis.overflow import OverflowSummary, conclude, scan_trace

    reads = [snapshot.read for snapshot in runs.target.snapshots]
    return MapReduce(reads, scan_trace, OverflowSummary, partial(conclude, runs.target))


def _check_ranks(runs: Runs) -> MapReduce[Any, Any]:
    from probeboard.analysis.agreement import RankSummary, conclude, scan_trace

    reads = [snapshot.read for snapshot in runs.target.snapshots]
    return MapReduce(reads, scan_trace, RankSummary, partial(conclude, runs.target))


def _check_operators(runs: Runs) -> MapReduce[Any, Any]:
    """A golden run is another device's check."""
    from probeboard.analysis.opcheck import CheckSummary, conclude, scan_trace
    from probeboard.analysis.opcheck.against import reads_against

    reads = reads_against(runs.target, runs.golden)
    return MapReduce(reads, scan_trace, CheckSummary, partial(conclude, runs.target))


def _check_health(runs: Runs) -> MapReduce[Any, Any]:
    from probeboard.analysis.health import HealthSummary, conclude, tasks

    return MapReduce(tasks(runs.target), _itself, HealthSummary, partial(conclude, runs.target))


def _itself(summary: _Summary) -> _Summary:
    return summary


_ONLY_FOR_TENSORS = dict.fromkeys(("atol", "rtol"), "it is for two tensor files. Use --rules")
_NOT_FOR_CURVES = dict.fromkeys(
    ("baseline", "mapping", "rules", "layout", "atol", "rtol", "xlsx", "html", "export_mapping"),
    "it is not for monitored runs",
)

COMPARISON = Analysis(
    name="comparison",
    noun="comparison",
    collection="comparisons",
    results=["elements.TensorResult", "results.ComparisonResult"],
    methods={
        RunKind.CALLS: Method(_compare_captures, _ONLY_FOR_TENSORS),
        RunKind.TENSOR: Method(_compare_tensors),
        RunKind.OPERATOR_CHECK: Method(_compare_calls, _ONLY_FOR_TENSORS),
        RunKind.MONITORED: Method(_compare_curves, _NOT_FOR_CURVES),
    },
)
OVERFLOW = Analysis(
    name="overflow",
    noun="overflow analysis",
    collection="overflow-analyses",
    results=["results.OverflowResult"],
    methods=dict.fromkeys(
        (RunKind.CALLS, RunKind.TENSOR, RunKind.OPERATOR_CHECK), Method(_find_overflow)
    ),
    least_ranks=1,
)
RANKS = Analysis(
    name="ranks",
    noun="rank check",
    collection="rank-checks",
    results=["agreement.RanksResult"],
    methods={RunKind.CALLS: Method(_check_ranks)},
    advice="Give a dump of a run with several ranks",
    least_ranks=2,
)
OPERATORS = Analysis(
    name="opcheck",
    noun="operator check",
    collection="operator-checks",
    results=["opcheck.CheckResult"],
    methods={RunKind.OPERATOR_CHECK: Method(_check_operators)},
    advice="To check the operators of a dump, run `probeboard replay` on it",
)
HEALTH = Analysis(
    name="health",
    noun="health analysis",
    collection="health-analyses",
    results=["health.HealthResult"],
    methods={RunKind.MONITORED: Method(_check_health)},
    advice="Give the folder of a Monitor, or of msprobe's monitor or grad_probe",
)

# An entry here gives an analysis of one run its job, its storage and its routes.
RUN_ANALYSES = {one.name: one for one in (OVERFLOW, RANKS, OPERATORS, HEALTH)}
ANALYSES = {COMPARISON.name: COMPARISON, **RUN_ANALYSES}
