"""Joins the ranks and steps of a run into one answer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import groupby

from probeboard.analysis import causality
from probeboard.analysis.overflow.origins import Nature, Origin, OverflowSummary
from probeboard.analysis.overflow.scan import MAX_HARMLESS
from probeboard.analysis.results import (
    MAX_SUSPECTS,
    Cause,
    Hop,
    OverflowResult,
    Site,
    Verdict,
    abridge,
)
from probeboard.core.warnings import Warn
from probeboard.trace import Dump

_MAX_SPREAD = 200


@dataclass(eq=False)
class _Lineage:
    """An origin with the receipts on other ranks that follow from it."""

    origin: Origin
    harmful: bool
    receipts: list[tuple[int, Origin]] = field(default_factory=list)  # the sender, and the receipt


def conclude(dump: Dump, summaries: Sequence[OverflowSummary]) -> OverflowResult:
    summaries = sorted(summaries, key=lambda summary: (summary.step, summary.rank))
    lineages = [
        lineage
        for _, ranks in groupby(summaries, key=lambda summary: summary.step)
        for lineage in _lineages(list(ranks))
    ]
    causes = _independent([lineage for lineage in lineages if lineage.harmful])
    harmless = [lineage.origin.harmless for lineage in lineages if not lineage.harmful]
    lacking = _lacking_peers(dump, summaries)
    if causes:
        verdict = Verdict.OVERFLOW
    else:
        complete = summaries and dump.complete and all(one.complete for one in summaries)
        verdict = Verdict.CLEAN if complete and not lacking else Verdict.INCONCLUSIVE
    return OverflowResult(
        verdict=verdict,
        suspects=[lineage.origin.suspect for lineage in causes[:MAX_SUSPECTS]],
        spread=_spread(causes[0]) if causes else [],
        later_spreads=[*map(_spread, causes[1:MAX_SUSPECTS])],
        harmless=harmless[:MAX_HARMLESS],
        harmless_count=len(harmless) + sum(summary.omitted for summary in summaries),
        warnings=abridge(
            [*dump.warnings, *lacking, *(text for one in summaries for text in one.warnings)]
        ),
    )


def _lacking_peers(dump: Dump, summaries: Sequence[OverflowSummary]) -> list[str]:
    """msprobe does not say how many ranks ran, but their exchanges do. A lone one was chosen."""
    present = {summary.rank for summary in summaries}
    named = {rank for one in summaries for e in one.events for rank in e.communication.ranks}
    absent = sorted(named.intersection(dump.choice.ranks or named) - present)
    if not absent or len(present) == 1:
        return []
    return [Warn.LACKS_RANKS.about(dump.label, count=len(absent), rank=absent[0])]


def _lineages(ranks: list[OverflowSummary]) -> list[_Lineage]:
    """The first-hand origins of one step, in causal order."""
    lineage_of = {id(o): _Lineage(o, o.harmful) for summary in ranks for o in summary.origins}
    first_hand = dict(lineage_of)
    sent: dict[tuple[int, int], list[Origin]] = defaultdict(list)
    received: dict[tuple[int, int], Origin] = {}
    for summary in ranks:
        for origin in summary.origins:
            for call in origin.sent_by:
                sent[summary.rank, call].append(origin)
            if origin.nature is Nature.RECEIVED:
                received[summary.rank, origin.position] = origin

    exchanges = causality.link({summary.rank: summary.events for summary in ranks})
    for exchange in exchanges:
        sources = [(sender[0], one) for sender in exchange.senders.items() for one in sent[sender]]
        if not sources:
            continue
        sender, source = min(sources, key=lambda entry: entry[1].nature is Nature.MASK)
        lineage = lineage_of[id(source)]
        is_mask = lineage.origin.nature is Nature.MASK
        lineage.harmful |= not exchange.receivers and not is_mask  # its receiver is not in the dump
        for receiver in exchange.receivers.items():
            if (receipt := received.get(receiver)) and first_hand.pop(id(receipt), None):
                lineage_of[id(receipt)] = lineage
                lineage.receipts.append((sender, receipt))
                lineage.harmful |= receipt.harmful and not is_mask

    earliest: dict[int, int] = {}
    for lineage in first_hand.values():
        if lineage.harmful:
            earliest.setdefault(lineage.origin.suspect.rank, lineage.origin.position)
    reached = causality.first_reached(exchanges, earliest)

    def lateness(lineage: _Lineage) -> tuple[bool, int]:
        rank, position = lineage.origin.suspect.rank, lineage.origin.position
        return position > reached.get(rank, position), position

    return sorted(first_hand.values(), key=lateness)


def _independent(harmful: list[_Lineage]) -> list[_Lineage]:
    """Leave out births that an earlier one explains."""
    causes: list[_Lineage] = []
    spoilt: set[tuple[int, int, int | None]] = set()  # step, rank and micro step
    for lineage in harmful:
        suspect = lineage.origin.suspect
        if (
            causes
            and suspect.step > causes[0].origin.suspect.step
            and suspect.kind is Cause.PARAMETER
        ):
            break  # the update wrote it into the weights, and all that follows is spoilt
        # Backward reuses values saved in forward, which its records do not show.
        if (
            suspect.phase == "forward"
            or (suspect.step, suspect.rank, suspect.micro_step) not in spoilt
        ):
            causes.append(lineage)
        for origin in (lineage.origin, *(receipt for _, receipt in lineage.receipts)):
            spoilt.add((suspect.step, origin.suspect.rank, origin.suspect.micro_step))
    return causes


def _spread(lineage: _Lineage) -> list[Hop]:
    """The whole path on the rank of its birth, and where it first reached each other rank.

    The ranks share the rest of the room, for their modules and their later collectives.
    """
    home, own_path = lineage.origin.suspect.rank, lineage.origin.path
    later: dict[int, list[Hop]] = {home: []}
    for sender, receipt in lineage.receipts:
        site = {column.name: getattr(receipt.suspect, column.name) for column in fields(Site)}
        later.setdefault(site["rank"], []).extend([Hop(**site, from_rank=sender), *receipt.path])
    room, hops = max(_MAX_SPREAD // len(later), 1), []
    for rank, path in later.items():
        kept = [*(own_path if rank == home else ()), *path[:room]]
        if left := sum(1 + hop.omitted for hop in path[room:]):
            kept[-1] = replace(kept[-1], omitted=kept[-1].omitted + left)
        hops += kept
    return hops
