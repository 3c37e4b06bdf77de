"""A result in a few lines of text."""

from collections.abc import Iterator

from probeboard.analysis.reasons import render
from probeboard.analysis.reasons.experiments import Proof
from probeboard.analysis.results import (
    ComparisonResult,
    JsonNumber,
    OverflowResult,
    Result,
    Site,
    Suspect,
)
from probeboard.reports.settings import describe_settings

_IN_FULL = 3  # further suspects get a line each; --json has all of every one
_RANKED = 5
_BASES = {
    "checksum": ", from checksums",
    "statistics": ", from statistics",
    "sketch": ", estimated from sketches",
    "tensor": ", from tensors",
}


def describe(result: Result) -> str:
    return "\n".join(_lines(result))


def _lines(result: Result) -> Iterator[str]:
    yield f"{result.verdict.value}: {result.headline.template()}"
    for number, suspect in enumerate(result.suspects, 1):
        yield from [""] * (number <= _IN_FULL + 1)
        yield f"{number}. {suspect.title} ({_qualities(suspect)})"
        if number <= _IN_FULL:
            yield from (f"   {line}" for line in _particulars(suspect))
    yield from ["", *notes] if (notes := footnotes(result)) else []


def footnotes(result: Result) -> list[str]:
    """The lines below the suspects."""
    return [*_notes(result), *(f"warning: {warning}" for warning in result.warnings)]


def _qualities(suspect: Suspect) -> str:
    if suspect.confidence is None:
        return suspect.kind.value
    if suspect.confirmed is not None:
        proof = "confirmed" if suspect.confirmed else "not confirmed"
        return f"{suspect.kind.value}; {proof}, impact {suspect.impact:.0%}"
    basis = _BASES.get(suspect.evidence or "", "")
    return f"{suspect.kind.value}; {suspect.confidence.value} confidence{basis}"


def _particulars(suspect: Suspect) -> Iterator[str]:
    yield suspect.reason
    yield f"{suspect.call}, {_place(suspect)}"
    if worst := next(iter(suspect.tokens), None):
        yield f"Worst token: position {worst.position} of sequence {worst.sequence}."
    if source := suspect.source:
        yield f"{source.path}:{source.line}  {source.code}"
    if suspect.consequences:
        yield f"Later values that differ because of it: {suspect.consequences:,}."
    if suspect.next_step:
        yield f"Next: {suspect.next_step.text}"


def _notes(result: Result) -> Iterator[str]:
    if isinstance(result, ComparisonResult):
        yield from [Proof.ISOLATED.template()] * result.isolated
        yield from _outcomes(result)
        yield from _ranking(result)
        yield from describe_settings(result.settings)
        yield from (f"Layout: {statement.text}" for statement in result.layout)
        yield from (f"Tokens: {statement.text}" for statement in result.tokens)
        if gaps := result.log_probs:
            yield (
                f"Log-probability gap over {gaps.count:,} tokens: mean {gaps.mean:.3g}, maximum "
                f"{gaps.maximum:.3g} at position {gaps.token.position} of sequence "
                f"{gaps.token.sequence}."
            )
        counts = result.counts
        yield (
            f"Values: {counts.matched:,} matched, {counts.target_only:,} only in the target, "
            f"{counts.golden_only:,} only in the golden run, {counts.unreadable:,} unreadable."
        )
    if isinstance(result, OverflowResult):
        for hop in result.spread:
            if hop.from_rank is not None:
                yield f"It reaches rank {hop.rank} from rank {hop.from_rank} by {hop.call}."
        if result.harmless:
            first = result.harmless[0]
            example = f"{first.call} ({first.reason})"
            yield f"Harmless sources: {result.harmless_count:,}, such as {example}."


def _outcomes(result: ComparisonResult) -> Iterator[str]:
    yield from (doubt.text for doubt in result.doubts)
    yield from [""] * bool(result.doubts)
    width = max([len("Outcome"), *(len(outcome.name) for outcome in result.outcomes)])
    if result.outcomes:
        yield f"{'Outcome':{width}}  {'Error':>10}  {'Tolerance':>10}"
    for one in result.outcomes:
        line = f"{one.name:{width}}  {_percent(one.error):>10}  {_percent(one.tolerance):>10}"
        yield line + "  !" * (one.excess > 1)
    if result.sensitivity is not None and not result.suspects:
        size = _percent(result.sensitivity)
        yield f"A random fault of {size} in a typical layer would have been seen."
    for suspect in result.harmless[:_IN_FULL]:
        yield f"Harmless: {suspect.title}: {suspect.reason}."
    if (more := len(result.harmless) - _IN_FULL) > 0:
        yield f"Harmless: {more} more, which --json lists."
    yield from [""] * bool(result.outcomes)


def _ranking(result: ComparisonResult) -> Iterator[str]:
    if result.ranking:
        yield f"The error in the {result.ranking[0].outcome} when one layer alone is quantized:"
        yield from (f"{_percent(one.error):>10}  {one.module}" for one in result.ranking[:_RANKED])
        yield ""


def _percent(size: JsonNumber) -> str:
    return render("{size:percent}", {"size": size})


def _place(site: Site) -> str:
    micro_step = "" if site.micro_step is None else f", micro step {site.micro_step}"
    return f"step {site.step}, rank {site.rank}{micro_step}, {site.phase}"
