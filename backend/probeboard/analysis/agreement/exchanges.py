"""Pairs the ranks' collectives, sends and receives, and checks what each delivered."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from probeboard.analysis.agreement.marks import Figures, odd_ones
from probeboard.analysis.agreement.scan import RankSummary, Turn
from probeboard.analysis.layout.wording import ranks_text
from probeboard.analysis.reasons.ranks import Disagreement, RankStep
from probeboard.analysis.results import Cause, Suspect
from probeboard.trace import Pattern

_SAME_RESULT = ("all_reduce", "all_gather", "broadcast")
_Channel = tuple[bool, tuple[int, ...]]  # whether it is from one rank to another, and its ranks


@dataclass(frozen=True)
class Member:
    rank: int
    call: str
    input: Figures | None
    output: Figures | None


@dataclass(frozen=True)
class Collective:
    """One exchange, as each of its ranks saw it. A send and its receive are one."""

    operation: str
    module: str | None
    agrees: bool
    members: list[Member]


def check_exchanges(ranks: Sequence[RankSummary]) -> tuple[list[Collective], list[Suspect]]:
    """The ranks are those of one step. A channel is checked up to its first unpaired call."""
    found: list[tuple[int, Collective, Suspect | None]] = []
    complete = {one.rank for one in ranks if one.complete}
    for (is_pair, _), queues in _channels(ranks).items():
        for number in range(max(map(len, queues.values()))):
            met = {rank: queue[number] for rank, queue in queues.items() if number < len(queue)}
            turns = {rank: turn for rank, (_, turn) in met.items()}
            unpaired = _unpaired(turns, sorted(complete & queues.keys() - turns.keys()), is_pair)
            suspect = unpaired or (_misdelivered(turns) if is_pair else _disagreeing(turns))
            found.append((max(at for at, _ in met.values()), _collective(turns, suspect), suspect))
            if unpaired:
                break
    found.sort(key=lambda entry: entry[0])
    return [one for _, one, _ in found], [suspect for *_, suspect in found if suspect]


def _channels(ranks: Sequence[RankSummary]) -> dict[_Channel, dict[int, list[tuple[int, Turn]]]]:
    """Each present rank's turns on each channel, with their places among all of its turns."""
    everyone, present = tuple(one.rank for one in ranks), {one.rank for one in ranks}
    channels: dict[_Channel, dict[int, list[tuple[int, Turn]]]] = {}
    unsure: set[int] = set()  # ranks that receive from anyone
    for one in ranks:
        by_channel = defaultdict(list)
        for place, turn in enumerate(one.turns):
            call = turn.communication
            if call.pattern not in (Pattern.SEND, Pattern.RECEIVE):
                by_channel[False, call.group or everyone].append((place, turn))
            elif call.peer is None:
                unsure.add(one.rank)
            else:
                ends = (one.rank, call.peer)[:: 1 if call.pattern is Pattern.SEND else -1]
                by_channel[True, ends].append((place, turn))
        for channel, turns in by_channel.items():
            if channel not in channels:
                channels[channel] = {rank: [] for rank in channel[1] if rank in present}
            channels[channel][one.rank] = turns
    return {key: queues for key, queues in channels.items() if not (key[0] and key[1][1] in unsure)}


def _unpaired(turns: Mapping[int, Turn], lacking: list[int], is_pair: bool) -> Suspect | None:
    first = next(iter(turns.values()))
    if lacking:
        parameters = {"operation": first.communication.operation, "ranks": ranks_text(lacking)}
        return _suspect(first, Disagreement.NO_COUNTERPART, parameters)
    calls = {rank: _description(turn) for rank, turn in turns.items()}
    [(usual, _)] = Counter(calls.values()).most_common(1)
    odd = [rank for rank, call in calls.items() if call != usual]
    if is_pair or not odd:
        return None
    others = ranks_text(rank for rank, call in calls.items() if call == usual)
    parameters = {"ours": calls[odd[0]], "theirs": usual, "ranks": others}
    return _suspect(turns[odd[0]], Disagreement.OTHER_COLLECTIVE, parameters)


def _description(turn: Turn) -> str:
    """What all of a group's ranks must have in common."""
    call = turn.communication
    details = [] if call.peer is None else [f"root {call.peer}"]
    if call.operation.startswith("all_reduce") and turn.taken:
        details += [turn.reduction.rpartition(".")[2], f"n={turn.taken.size}"]
    return f"{call.operation}({', '.join(details)})"


def _misdelivered(turns: Mapping[int, Turn]) -> Suspect | None:
    if len(turns) < 2:
        return None
    (sender, sent), (_, received) = turns.items()
    if not (sent.taken and received.given) or sent.taken.agrees_with(received.given):
        return None
    return _suspect(received, Disagreement.NOT_AS_SENT, {"rank": str(sender)})


def _disagreeing(turns: Mapping[int, Turn]) -> Suspect | None:
    first = next(iter(turns.values()))
    operation = first.communication.operation
    results = {rank: turn.given for rank, turn in turns.items() if turn.given}
    if not results or not operation.startswith(_SAME_RESULT):
        return None
    odd, usual = odd_ones(results)
    wrong = list(_not_the_sum(turns))
    if odd and wrong and len(wrong) < len(results):  # the inputs say who is right
        odd, usual = wrong, sorted(results.keys() - wrong)
    if odd:
        parameters = {"operation": operation, "odd": ranks_text(odd), "usual": ranks_text(usual)}
        return _suspect(turns[odd[0]], Disagreement.RESULTS_DIFFER, parameters)
    return _suspect(first, Disagreement.NOT_THE_SUM, {}) if wrong else None


def _not_the_sum(turns: Mapping[int, Turn]) -> Iterator[int]:
    """The mean is linear, so an all-reduce's can be worked out from those of its inputs."""
    first = next(iter(turns.values()))
    call, reduction = first.communication, first.reduction.rpartition(".")[2]
    inputs = [turn.taken for turn in turns.values() if turn.taken and turn.taken.roundoff]
    means = [float(one.figures.mean) for one in inputs if one.figures]
    if not call.operation.startswith("all_reduce") or reduction not in ("sum", "avg"):
        return
    if call.group is None or len(means) != len(call.group):
        return
    share = 1 / len(means) if reduction == "avg" else 1
    # DDP's hooks may compress what they send.
    margin = sum(one.margin for one in inputs) * (4 if reduction == "sum" else 1 << 12)
    expected = sum(means) * share
    for rank, turn in turns.items():
        figures = turn.given and turn.given.figures
        if figures and abs(float(figures.mean) - expected) > margin * share:
            yield rank


def _suspect(turn: Turn, reason: Disagreement, parameters: Mapping[str, str]) -> Suspect:
    is_unpaired = reason in (Disagreement.NO_COUNTERPART, Disagreement.OTHER_COLLECTIVE)
    step = RankStep.CHECK_BRANCHES if is_unpaired else RankStep.CHECK_TRANSPORT
    return Suspect.of(turn.site, Cause.COMMUNICATION, reason, parameters, step)


def _collective(turns: Mapping[int, Turn], suspect: Suspect | None) -> Collective:
    first = next(iter(turns.values()))
    members = [
        Member(
            rank,
            t.site.call,
            t.taken.figures if t.taken else None,
            t.given.figures if t.given else None,
        )
        for rank, t in turns.items()
    ]
    return Collective(first.communication.operation, first.site.module, suspect is None, members)
