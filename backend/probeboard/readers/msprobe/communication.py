"""Who talks to whom, from the arguments of a `Distributed.*` record."""

from typing import Any

from probeboard.core.operators import bare_name
from probeboard.trace import Communication, Pattern

PREFIXES = ("Distributed.", "MintDistributed.")

# The pattern, and the position of the `src` or `dst` argument.
_ROOTED = {
    "send": (Pattern.SEND, 1),
    "isend": (Pattern.SEND, 1),
    "recv": (Pattern.RECEIVE, 1),
    "irecv": (Pattern.RECEIVE, 1),
    "broadcast": (Pattern.FROM_ROOT, 1),
    "scatter": (Pattern.FROM_ROOT, 2),
    "reduce": (Pattern.TO_ROOT, 1),
    "gather": (Pattern.TO_ROOT, 2),
}
_SYMMETRIC = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")


def read_communication(operator: str, record: dict[str, Any]) -> tuple[Communication, ...]:
    operation = bare_name(operator).strip("_")
    args, kwargs = _container(record, "input_args", list), _container(record, "input_kwargs", dict)
    arguments = [*args, *kwargs.values()]
    if operation == "batch_isend_irecv":
        batch = next((value for value in arguments if isinstance(value, list)), [])
        return tuple(_batched(item) for item in batch if isinstance(item, dict))
    group = next(filter(None, map(_group_ranks, arguments)), None)
    if operation not in _ROOTED:
        symmetric = operation.startswith(_SYMMETRIC)
        return (Communication(operation, Pattern.ALL, group),) if symmetric else ()
    pattern, position = _ROOTED[operation]
    candidates = [kwargs.get("src"), kwargs.get("dst"), *args[position : position + 1]]
    peers = [_integer(candidate) for candidate in candidates]
    within_group = _integer(kwargs.get("group_src") or kwargs.get("group_dst"))
    if within_group is not None:
        peers.append(dict(enumerate(group)).get(within_group) if group else within_group)
    default = None if pattern in (Pattern.SEND, Pattern.RECEIVE) else 0
    peer = next((peer for peer in peers if peer is not None), default)
    return (Communication(operation, pattern, group, peer),)


def _batched(item: dict[str, Any]) -> Communication:
    if "send" in str(item.get("op")):
        return Communication("isend", Pattern.SEND, peer=_integer(item.get("peer")))
    return Communication("irecv", Pattern.RECEIVE, peer=_integer(item.get("peer")))


def _container(record: dict[str, Any], key: str, kind: type) -> Any:
    return record[key] if isinstance(record.get(key), kind) else kind()


def _integer(value: object) -> int | None:
    number = value.get("value") if isinstance(value, dict) else value
    return number if type(number) is int else None


def _group_ranks(value: object) -> tuple[int, ...] | None:
    ranks = value.get("group_ranks") if isinstance(value, dict) else None
    return tuple(rank for rank in ranks if type(rank) is int) if isinstance(ranks, list) else None
