"""Shares one piece of work among the cores."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from probeboard.core.process import can_fork, cores

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_SHARES_PER_CORE = 8

_inherited: Callable[[Any], Any]  # in a forked worker


def shared_map(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """The items and results must pickle. The function need not: a fork inherits it with its data.

    Threads spend much of their time waiting for the GIL, so they serve only where we cannot fork.
    """
    workers = min(cores(), len(items))
    if workers < 2:
        return list(map(function, items))
    if not can_fork():
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(workers) as threads:
            return list(threads.map(function, items))
    from probeboard.trace.pools import process_pool

    with process_pool(workers, lambda: _inherit(function)) as pool:
        share = len(items) // (workers * _SHARES_PER_CORE) + 1
        return list(pool.map(_call_inherited, items, chunksize=share))


def _inherit(function: Callable[[Any], Any]) -> None:
    global _inherited
    _inherited = function


def _call_inherited(item: Any) -> Any:
    return _inherited(item)
