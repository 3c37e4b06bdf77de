"""Links communication calls across ranks, and orders them as they must have happened."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush

from probeboard.trace import Communication, Pattern, Trace


@dataclass(frozen=True)
class Event:
    """One rank's part in an exchange."""

    call: int
    communication: Communication


@dataclass
class Exchange:
    """Data goes from each sender to each receiver. Both map a rank to its call."""

    senders: dict[int, int] = field(default_factory=dict)
    receivers: dict[int, int] = field(default_factory=dict)


def events_of(trace: Trace) -> list[Event]:
    return [
        Event(call, communication)
        for call, batch in sorted(trace.calls.communication.items())
        for communication in batch
    ]


def link(events: Mapping[int, Sequence[Event]]) -> list[Exchange]:
    """The exchanges among these ranks, each after all that it could have depended on.

    As in the libraries themselves, the nth call on a channel meets each peer's nth.
    """
    exchanges: dict[tuple[object, ...], Exchange] = defaultdict(Exchange)
    for rank, channel, event in _channels(events):
        pattern, is_root = event.communication.pattern, event.communication.peer == rank
        if pattern in (Pattern.SEND, Pattern.ALL, Pattern.TO_ROOT) or (
            pattern is Pattern.FROM_ROOT and is_root
        ):
            exchanges[channel].senders[rank] = event.call
        if pattern in (Pattern.RECEIVE, Pattern.ALL, Pattern.FROM_ROOT) or (
            pattern is Pattern.TO_ROOT and is_root
        ):
            exchanges[channel].receivers[rank] = event.call
    return _in_causal_order(list(exchanges.values()))


def _channels(
    events: Mapping[int, Sequence[Event]],
) -> Iterator[tuple[int, tuple[object, ...], Event]]:
    everyone = tuple(sorted(events))
    senders_to: dict[int | None, set[int]] = defaultdict(set)
    for rank in everyone:
        for event in events[rank]:
            if event.communication.pattern is Pattern.SEND:
                senders_to[event.communication.peer].add(rank)
    for rank in everyone:
        seen: Counter[tuple[object, ...]] = Counter()
        for event in events[rank]:
            call = event.communication
            channel: tuple[object, ...]
            if call.pattern is Pattern.SEND:
                channel = ("pair", rank, call.peer)
            elif call.pattern is Pattern.RECEIVE:
                anyone = min(senders_to[rank], default=None)
                channel = ("pair", anyone if call.peer is None else call.peer, rank)
            else:
                channel = (call.operation, None if call.group in (None, everyone) else call.group)
            seen[channel] += 1
            yield rank, (*channel, seen[channel]), event


def _in_causal_order(exchanges: list[Exchange]) -> list[Exchange]:
    """An exchange waits for what its senders received before they sent."""
    timelines: dict[int, list[tuple[int, bool, int]]] = defaultdict(list)
    for number, exchange in enumerate(exchanges):
        for rank, call in exchange.senders.items():
            timelines[rank].append((call, False, number))
        for rank, call in exchange.receivers.items():
            timelines[rank].append((call, True, number))
    followers: dict[int, list[int]] = defaultdict(list)
    waits = [0] * len(exchanges)
    for timeline in timelines.values():
        earlier: list[int] = []  # the last send, and each receipt since
        for _, receives, number in sorted(timeline):
            if not receives:
                for other in earlier:
                    followers[other].append(number)
                waits[number] += len(earlier)
                earlier = []
            if number not in earlier[-1:]:
                earlier.append(number)
    ready = [number for number, count in enumerate(waits) if not count]
    heapify(ready)
    order = []
    while ready:
        order.append(heappop(ready))
        for follower in followers[order[-1]]:
            waits[follower] -= 1
            if not waits[follower]:
                heappush(ready, follower)
    # Asynchronous calls can be filed in an order that no blocking run could have.
    order += [number for number, count in enumerate(waits) if count]
    return [exchanges[number] for number in order]


def first_reached(exchanges: Sequence[Exchange], origins: Mapping[int, int]) -> dict[int, int]:
    """For each rank, the first call at which it hears from a rank that is already affected.

    `origins` gives the call at which each rank is affected by itself.
    """
    reached: dict[int, int] = {}

    def is_affected(rank: int, call: int) -> bool:
        return min(origins.get(rank, call), reached.get(rank, call)) < call

    for exchange in exchanges:
        affected = {rank for rank, call in exchange.senders.items() if is_affected(rank, call)}
        for rank, call in exchange.receivers.items():
            if len(affected) > (rank in affected):
                reached[rank] = min(call, reached.get(rank, call))
    return reached
