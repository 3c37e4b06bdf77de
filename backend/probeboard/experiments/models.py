"""`probeboard.compare_models`: capture both models, isolate, replace each suspect, and rank."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np

from probeboard.analysis import proof
from probeboard.analysis.align import Alignment, align
from probeboard.analysis.compare import TraceComparison, compare_traces
from probeboard.analysis.diagnose import Status, diagnose
from probeboard.analysis.measure import measure
from probeboard.analysis.options import CompareOptions
from probeboard.analysis.reasons.outcomes import Doubt
from probeboard.analysis.registry import COMPARISON, Runs
from probeboard.analysis.results import (
    MAX_SUSPECTS,
    Cause,
    ComparisonResult,
    Suspect,
    Verdict,
    abridge,
)
from probeboard.client import Client
from probeboard.collector.errors import ExperimentError
from probeboard.collector.experiments.plan import Experiment
from probeboard.collector.experiments.references import read_calls
from probeboard.collector.experiments.substitution import relative_error
from probeboard.collector.options import Options
from probeboard.collector.run import Destination
from probeboard.core import capture
from probeboard.core.errors import OptionError
from probeboard.core.warnings import Warn
from probeboard.experiments.bench import Bench
from probeboard.jobs import local
from probeboard.library.comparison import Comparison, compare, parse_options
from probeboard.library.references import aligned_reference
from probeboard.library.report import KeptRows, StrPath
from probeboard.readers import find_dump
from probeboard.trace import CallKind, Phase, Role, Trace
from probeboard.trace.arrays import ABSENT, Ints
from probeboard.trace.experiments import Experiments, Replacement

_OF_BACKWARD = ("gradients", "updated weights")
_OTHER_CONVENTION = 0.3  # another order or scale moves a value at least this far
_SETTLED_BY_ISOLATION = (Doubt.AFTER_NEAR_TIE.code, Doubt.INSENSITIVE.code)


def compare_models(
    target: Any,
    golden: Any,
    run: Callable[[Any], object],
    *,
    level: str = "op",
    inside_compiled: bool = False,
    mapping: StrPath | Sequence[StrPath] | None = None,
    rules: StrPath | None = None,
    ranking: bool = True,
    path: StrPath | None = None,
    server: str | None = None,
    name: str | None = None,
    csv: StrPath | None = None,
    xlsx: StrPath | None = None,
    html: StrPath | None = None,
) -> Comparison:
    """Find the modules in which the target model parts from the golden one, and prove it.

    `run(model)` does one step. It is called several times, and each time from the state that the
    model had at first, in which it is also left. `path` keeps the runs, and `server` uploads them.
    `ranking=False` spares a run for each quantized layer. Other keywords are those of `Probe` and
    of `compare`.
    """
    if not callable(run) or isinstance(target, str | PathLike):
        raise OptionError("run", "give two models, and a function that runs the one it is handed")
    options = parse_options(mapping, rules)
    recording = Options.parse(level=level, inside_compiled=inside_compiled, boundaries="outermost")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="probeboard-")))
        folder = Destination.checked(scratch if path is None else path, server).folder
        benches = [stack.enter_context(Bench(model, run, scratch)) for model in (target, golden)]
        study = _Study(benches[0], benches[1], recording, options, folder, scratch)
        result, rows = study.conduct(ranking=ranking)
        if csv or xlsx or html:
            files = {"csv": csv, "xlsx": xlsx, "html": html, "mapping": mapping, "rules": rules}
            compare(study.telling, study.golden_run, keep_rows=False, **cast(Any, files))
        if server is not None:
            _upload(Client(server), study, name or type(target).__name__)
        return Comparison(result, rows)


@dataclass
class _Judged:
    """A run against the golden one. It is an observer of the comparison, and keeps the details."""

    folder: Path
    result: ComparisonResult = field(init=False)
    details: TraceComparison = field(init=False)

    @property
    def digest(self) -> Callable[[TraceComparison], TraceComparison]:
        return lambda comparison: comparison

    def collect(self, digest: TraceComparison) -> None:
        self.details = digest


class _Study:
    def __init__(
        self,
        target: Bench,
        golden: Bench,
        recording: Options,
        options: CompareOptions,
        folder: Path,
        scratch: Path,
    ) -> None:
        self._target, self._golden, self._options = target, golden, options
        self._recording, self._whole = recording, replace(recording, boundaries="all")
        self._folder, self._scratch = folder, scratch
        self._warnings: list[str] = []
        self._errors: dict[frozenset[str], dict[str, float] | None] = {}  # by what was replaced
        self.golden_run = folder / "golden"
        self.runs: list[Path] = []  # of the target
        self.telling = folder / "target"  # the one that shows the first suspect

    def conduct(self, *, ranking: bool) -> tuple[ComparisonResult, KeptRows]:
        self._golden.capture(self.golden_run, self._whole)
        dump = find_dump(self.golden_run, self.golden_run.name)
        golden = dump.snapshots[0].read()
        self._dump = replace(dump, snapshots=[replace(dump.snapshots[0], read=lambda: golden)])
        plain = self._judge(self._target.capture(self.telling, self._recording), rows := KeptRows())
        alignment = plain.details.alignment
        if not all(CallKind.MODULE in trace.calls.kind for trace in (alignment.target, golden)):
            raise OptionError("run", "it did not call the model that it was handed")
        if plain.result.verdict is Verdict.IDENTICAL:
            return plain.result, rows
        partner = _partners(plain.details, alignment.target_slot, alignment.golden_slot)
        self._reference = aligned_reference(str(self.golden_run), alignment.target, golden, partner)
        isolated = self._isolate()
        result = plain.result if isolated is None else _merged(plain.result, isolated)
        judged = [plain, *filter(None, [isolated])]
        if result.suspects and _site(result.suspects[0]) not in map(_site, plain.result.suspects):
            self.telling = judged[-1].folder
        experiments = Experiments(
            golden_run=golden.run_id,
            replacements=list(self._replace_each(result.suspects, judged)),
            costs=list(self._costs(isolated.details)) if ranking and isolated else [],
        )
        for folder in self.runs:
            _write_down(folder, experiments)
        suspects = [proof.proven(suspect, experiments) for suspect in result.suspects]
        suspects.sort(key=lambda one: (one.confirmed is False, -(one.impact or 0)))
        result = replace(
            result,
            suspects=suspects,
            ranking=proof.ranking(experiments),
            warnings=abridge([*result.warnings, *self._warnings]),
        )
        return result, rows

    def _judge(self, folder: Path, rows: KeptRows | None = None) -> _Judged:
        self.runs.append(folder)
        judged, target = _Judged(folder), find_dump(folder, folder.name)
        tables = [local.Tables.of_comparison(target, self._dump, [rows])] if rows else []
        runs = Runs(target, self._dump, None, self._options)
        result = local.run(COMPARISON, runs, [judged, *tables], parallel=False)
        judged.result = cast(ComparisonResult, result)
        if judged.details.layout:  # it was joined by token, but experiments go call by call
            judged.details = compare_traces(
                _read(folder), self._dump.snapshots[0].read(), self._options
            )
        return judged

    def _isolate(self) -> _Judged | None:
        experiment = Experiment(self._reference, isolate=True)
        folder = self._attempt(self._target, self._folder / "isolated", self._whole, experiment)
        return self._judge(folder) if folder else None

    def _attempt(
        self, bench: Bench, folder: Path, options: Options, experiment: Experiment
    ) -> Path | None:
        """What the plain runs showed still stands if an experiment cannot be done."""
        try:
            return bench.capture(folder, options, experiment)
        except ExperimentError as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            self._warnings.append(Warn.EXPERIMENT_FAILED(experiment=experiment, cause=cause))
            return None

    def _replace_each(
        self, suspects: Sequence[Suspect], judged: Sequence[_Judged]
    ) -> Iterator[Replacement]:
        before = {one.name: float(one.error) for one in judged[0].details.summary().outcomes}
        born = {path for one in judged for path in _modules_with_births(one.details)}
        everyone = {path for one in born if (path := self._replaceable(one))}
        alike = {
            _site(finding.suspect): finding.elsewhere
            for one in judged
            for finding in one.details.diagnosis.findings
        }
        for site, suspect in {_site(one): one for one in reversed(suspects)}.items():
            path = self._replaceable(suspect.module)
            if not path or suspect.module is None or suspect.phase == Phase.OPTIMIZER.name.lower():
                continue
            paths = {path, *filter(None, map(self._replaceable, alike.get(site, ())))}
            if not (after := self._errors_replacing(paths)):
                continue
            outcome = _outcome_of(suspect, before, after)
            if outcome is None:
                continue
            impact, impact_last = _removed(before[outcome], after[outcome]), None
            # A second fault hides what the first costs, until it is itself replaced.
            others = {one for one in everyone if not any(_nested(one, own) for own in paths)}
            if impact < proof.CONFIRMING and others:
                alone, none = map(self._errors_replacing, (others, others | paths))
                if alone and none and outcome in alone and outcome in none:
                    impact_last = _removed(alone[outcome], none[outcome])
            named = path + f" (+{len(paths) - 1})" * (len(paths) > 1)
            yield Replacement(suspect.module, suspect.phase, named, outcome, impact, impact_last)

    def _replaceable(self, path: str | None) -> str | None:
        """The nearest module with a golden result. To replace the whole model proves nothing."""
        calls = self._reference.read(0, 0)
        known = (
            {call.path for call in calls if call.forward.outputs} - {calls[-1].path}
            if calls
            else ()
        )
        while path and path not in known:
            path = path.rpartition(".")[0]
        return path or None

    def _errors_replacing(self, paths: Collection[str]) -> dict[str, float] | None:
        """By outcome. The gradients and updates of those modules' own weights count as golden."""
        key = frozenset(paths)
        if key not in self._errors:
            self._errors[key] = None
            experiment = Experiment(self._reference, replace=sorted(paths))
            with TemporaryDirectory(dir=self._scratch) as scratch:
                if folder := self._attempt(
                    self._target, Path(scratch), self._recording, experiment
                ):
                    self._errors[key] = self._outcome_errors(_read(folder), paths)
        return self._errors[key]

    @np.errstate(all="ignore")
    def _outcome_errors(self, trace: Trace, replaced: Collection[str]) -> dict[str, float]:
        alignment = align(trace, self._dump.snapshots[0].read(), self._options.mappings)
        measures = measure(alignment, self._options.rules.loss_scale)
        is_own = np.isin(alignment.call_column("kind"), (CallKind.GRADIENTS, CallKind.UPDATE))
        modules = alignment.call_column("module")[is_own]
        is_own[is_own] = [any(_within(one or "", path) for path in replaced) for one in modules]
        measures.error[is_own[alignment.node] & alignment.paired] = 0
        errors: dict[str, float] = {}
        for outcome in diagnose(alignment, measures, self._options.rules).outcomes:
            errors[outcome.name] = max(float(outcome.error), errors.get(outcome.name, 0))
        return errors

    def _costs(self, isolated: TraceComparison) -> Iterator[tuple[str, str, float]]:
        """The golden model runs with one layer's result from the isolated run: as if only that
        layer were quantized."""
        alignment = isolated.alignment
        if not (layers := _quantized_layers(alignment)):
            return
        partner = _partners(isolated, alignment.golden_slot, alignment.target_slot)
        reference = aligned_reference("isolated", alignment.golden, alignment.target, partner)
        light = Options.parse(
            level="module", statistics=False, phases="forward", boundaries="outermost"
        )
        for layer, golden_layer in layers.items():
            experiment = Experiment(reference, replace=[golden_layer])
            with TemporaryDirectory(dir=self._scratch) as scratch:
                folder = self._attempt(self._golden, Path(scratch), light, experiment)
                if cost := folder and _error_of_result(folder, alignment.golden):
                    yield layer, *cost


def _read(folder: Path) -> Trace:
    return find_dump(folder).snapshots[0].read()


def _site(suspect: Suspect) -> tuple[str | None, str]:
    return suspect.module, suspect.phase


def _within(path: str, outer: str) -> bool:
    return f"{path}.".startswith(f"{outer}.")


def _nested(path: str, other: str) -> bool:
    return _within(path, other) or _within(other, path)


def _partners(comparison: TraceComparison, own: Ints, other: Ints) -> Ints:
    """By slot of one side. Values that differ harmlessly are other things, and get none."""
    diagnosis = comparison.diagnosis
    # A small difference in rewritten code may be a fault that the plain run's noise drowned.
    is_other = diagnosis.rewrites.excused & ~(comparison.measures.error < _OTHER_CONVENTION)
    rows = comparison.alignment.paired & ~is_other & (diagnosis.rule != "cancels")
    partner = np.full(int(own.max(initial=ABSENT)) + 1, ABSENT)
    partner[own[rows]] = other[rows]
    return partner


def _merged(plain: ComparisonResult, judged: _Judged) -> ComparisonResult:
    """The plain run's outcomes, with what isolation found or settled."""
    isolated = judged.result
    found = {suspect.module for suspect in isolated.suspects}
    # Isolation places a fault better: in a plain run it may first stand out some layers later.
    suspects = isolated.suspects + [
        one for one in plain.suspects if one.module not in found and not _was_cleared(one, judged)
    ]
    doubts = [one for one in plain.doubts if one.code not in _SETTLED_BY_ISOLATION]
    doubts += [one for one in isolated.doubts if one.code not in {d.code for d in doubts}]
    if suspects:
        verdict, doubts = Verdict.DIVERGED, []
    elif (
        doubts
        or isolated.verdict is Verdict.INCONCLUSIVE
        or (plain.verdict is Verdict.INCONCLUSIVE and not plain.doubts)
    ):
        verdict = Verdict.INCONCLUSIVE
    elif plain.verdict is not Verdict.NOISE:  # the pass, and so its outcomes, are isolation's
        return replace(isolated, verdict=Verdict.NOISE)
    else:
        verdict = Verdict.NOISE
    seen = [one.sensitivity for one in (plain, isolated) if one.sensitivity is not None]
    said = {text.partition(": ")[2]: text for text in [*isolated.warnings, *plain.warnings]}
    return replace(
        plain,
        verdict=verdict,
        suspects=suspects[:MAX_SUSPECTS],
        doubts=doubts,
        sensitivity=min(seen, default=None),
        warnings=list(said.values()),
    )


def _was_cleared(suspect: Suspect, isolated: _Judged) -> bool:
    """Whether a suspect of the plain run was isolated, and turned out to inherit its error."""
    trace, found = isolated.details.alignment.target, isolated.result.suspects
    calls = trace.slots.call[list(trace.experiments.substituted)]
    sites = {(trace.calls.module[one], Phase(trace.calls.phase[one]).name.lower()) for one in calls}
    if suspect.kind is Cause.INPUT:  # the model made this data itself, as it does in generation
        return bool(suspect.micro_step) and all(one.kind is not Cause.INPUT for one in found)
    return suspect.kind is Cause.COMPUTATION and bool(found) and _site(suspect) in sites


def _modules_with_births(comparison: TraceComparison) -> set[str]:
    """All of them, where a result lists only the worst. An input was made by the calling module."""
    alignment, diagnosis = comparison.alignment, comparison.diagnosis
    is_born = (diagnosis.status == Status.BORN) & (alignment.slot_column("role") != Role.INPUT)
    modules = alignment.call_column("module")[alignment.node[is_born]].tolist()
    return {one for one in [*modules, *(f.suspect.module for f in diagnosis.findings)] if one}


def _outcome_of(suspect: Suspect, before: dict[str, float], after: dict[str, float]) -> str | None:
    """The one to judge a replacement by. A loss can hide an error, so tensors come first."""
    names = [name for name in before if name in after and before[name] > 0]
    of_backward = [name for name in names if name in _OF_BACKWARD]
    results = [name for name in names if name not in (*_OF_BACKWARD, "loss")]
    is_backward = suspect.phase == Phase.BACKWARD.name.lower()
    chosen = of_backward[:1] * is_backward or results or of_backward[:1] or names
    gain = {name: _removed(before[name], after[name]) * min(before[name], 1e9) for name in chosen}
    return max(chosen, key=gain.__getitem__, default=None)


def _removed(before: float, after: float) -> float:
    if math.isinf(before):
        return float(math.isfinite(after))
    return max(1 - after / before, 0.0) if before else 0.0


def _quantized_layers(alignment: Alignment) -> dict[str, str]:
    """The golden path of each."""
    slots, target, golden = alignment.target.slots, alignment.target.calls, alignment.golden.calls
    is_weight = slots.by_form(lambda f: f.role is Role.PARAMETER and bool(f.quantization), bool)
    holds = np.isin(alignment.target_call, slots.call[is_weight]) & (
        alignment.golden_call != ABSENT
    )
    pairs = zip(alignment.target_call[holds], alignment.golden_call[holds], strict=True)
    return {target.module[ours] or "": golden.module[theirs] or "" for ours, theirs in pairs}


def _error_of_result(folder: Path, golden: Trace) -> tuple[str, float] | None:
    """Of the model's first result that is no scalar, where it has one."""
    calls = read_calls(next(folder.glob(f"step*/rank*/{capture.CALLS_FILE}")))
    kept = (call for call in calls if any(one.load for one in call.forward.outputs.values()))
    if (call := next(kept, None)) is None:
        return None
    own = aligned_reference("", golden, golden, np.arange(len(golden.slots))).read(0, 0)
    theirs = next(one for one in own if one.path == call.path).forward.outputs
    results = [(key, one) for key, one in call.forward.outputs.items() if "float" in one.dtype]
    key, result = min(results, key=lambda item: math.prod(item[1].shape) == 1)
    if not (result.load and (load := theirs[key].load)):
        return None
    error = relative_error(result.load().reshape(-1), load().reshape(-1))
    return key.rpartition(".")[2].lstrip("0123456789") or "output", error


def _write_down(folder: Path, experiments: Experiments) -> None:
    """Any later comparison of the run with this golden one then shows what was measured."""
    costs = [(layer, outcome, min(error, 1e9)) for layer, outcome, error in experiments.costs]
    row = {"golden": experiments.golden_run, "replacements": experiments.replacements}
    empty = capture.Tables(*(np.zeros(0),) * 4)  # type: ignore[arg-type]
    chunks = empty.chunk({"experiments": [{**row, "costs": costs}]}), capture.Chunk(capture.END, {})
    with next(folder.glob(f"step*/rank*/{capture.CALLS_FILE}")).open("ab") as file:
        file.writelines(chunk.encode() for chunk in chunks)


def _upload(client: Client, study: _Study, name: str) -> None:
    golden = client.upload(study.golden_run, f"{name} golden")
    for folder in study.runs:
        client.compare(client.upload(folder, f"{name} {folder.name}"), golden)
