"""A result in a few lines of text."""

from collections.abc import Iterator

from probeboard.analysis.reasons.verdicts import Headline
from probeboard.analysis.results import ComparisonResult, OverflowResult, Result, Site, Verdict

HEADLINES = {verdict: Headline[verdict.name].template() for verdict in Verdict}


def describe(result: Result) -> str:
    return "\n".join(_lines(result))


def _lines(result: Result) -> Iterator[str]:
    yield f"{result.verdict.value}: {HEADLINES[result.verdict]}"
    for number, suspect in enumerate(result.suspects, 1):
        yield ""
        yield f"{number}. {suspect.module or suspect.call} ({suspect.kind.value})"
        yield f"   {suspect.reason}"
        yield f"   {suspect.call}, {_place(suspect)}"
        if source := suspect.source:
            yield f"   {source.path}:{source.line}  {source.code}"
    notes = [*_notes(result), *(f"warning: {warning}" for warning in result.warnings)]
    yield from ["", *notes] if notes else []


def _notes(result: Result) -> Iterator[str]:
    if isinstance(result, ComparisonResult):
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


def _place(site: Site) -> str:
    micro_step = "" if site.micro_step is None else f", micro step {site.micro_step}"
    return f"step {site.step}, rank {site.rank}{micro_step}, {site.phase}"
