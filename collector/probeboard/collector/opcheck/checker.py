"""Runs each kernel as it was asked for, and has a copy of the call judged."""

from __future__ import annotations

import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from probeboard.collector.notices import Notices
from probeboard.collector.opcheck import host, views
from probeboard.collector.opcheck.case import Case, Layout, Outcome
from probeboard.collector.opcheck.judge import guarded, judge
from probeboard.collector.opcheck.operators import (
    Arguments,
    Nature,
    Operator,
    map_tensors,
    tensors_in,
)
from probeboard.collector.opcheck.options import Options
from probeboard.collector.opcheck.references import reference_for
from probeboard.collector.opcheck.sensitivity import Sensitivity
from probeboard.collector.opcheck.sites import Site
from probeboard.core.opcheck.records import Excuse

_MAX_WAITING_BYTES = 512 << 20  # of copies; beyond this, training waits for the workers
_MAX_WAITING_CALLS = 1024


class Finding(NamedTuple):
    site: Site
    outcome: Outcome
    is_fixed: bool = False


class _Begun(NamedTuple):
    site: Site
    is_fixed: bool
    case: Case | None  # None for a view, whose inputs are as good afterwards


class Checker:
    def __init__(
        self,
        options: Options,
        notices: Notices,
        locate: Callable[[], Site | None],
        report: Callable[[Finding], None],
    ) -> None:
        """`locate` gives None where nothing is to be checked. `report` is called in order."""
        self.skipped: Counter[str] = Counter()
        self._options = options
        self._notices = notices
        self._locate = locate
        self._report = report
        find_reference = cache(partial(reference_for, own=options.references or {}))
        self.sensitivity = Sensitivity(options.perturb, find_reference) if options.perturb else None
        self._judge = self.sensitivity or partial(judge, find_reference=find_reference)
        self._seen: Counter[Hashable] = Counter()
        self._lock = threading.RLock()  # each device runs its backward on a thread of its own
        self._pid = os.getpid()
        has_pool = options.workers and not options.perturb
        self._pool = ThreadPoolExecutor(options.workers, "probeboard-check") if has_pool else None
        self._waiting: deque[tuple[Site, int, Future[Outcome]]] = deque()
        self._waiting_bytes = 0

    def run(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if os.getpid() != self._pid:  # a data loader's worker
            return operator.function(*args, **kwargs)
        with self._lock, host.unseen():
            begun = self._notices.attempt(self._begin, operator, operator.bind(args, kwargs))
        returned = operator.function(*args, **kwargs)
        if begun is not None:
            with self._lock, host.unseen():
                self._notices.attempt(self._end, begun, operator, args, kwargs, returned)
        return returned

    def drain(self, *, fully: bool = True) -> None:
        """Report what the workers have finished. Wait for the rest, or for memory's sake."""
        with self._lock, host.unseen():
            while self._waiting and (fully or self._is_full or self._waiting[0][2].done()):
                site, size, pending = self._waiting.popleft()
                self._waiting_bytes -= size
                self._report(Finding(site, pending.result()))

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()

    @property
    def _is_full(self) -> bool:
        return self._waiting_bytes > _MAX_WAITING_BYTES or len(self._waiting) > _MAX_WAITING_CALLS

    def _begin(self, operator: Operator, arguments: Arguments) -> _Begun | None:
        options, site = self._options, self._locate()
        if site is None:
            return None
        is_fixed = bool(options.fix and options.fix.matching(operator.name, site.module))
        if not is_fixed and (cause := self._cause_to_skip(operator, arguments, site)):
            self.skipped[cause] += 1
            return None
        if operator.nature is Nature.VIEW:
            return _Begun(site, False, None)
        case = self._copied(operator, arguments, site)
        return _Begun(site, is_fixed, case) if case else None

    def _cause_to_skip(self, operator: Operator, arguments: Arguments, site: Site) -> str | None:
        options = self._options
        if not options.admits(operator.name, site.module) or site.phase not in options.phases:
            return "filtered"
        if options.samples is None:
            return None
        kind = (
            operator,
            *((x.shape, x.dtype) for _, x in tensors_in(arguments) if not x.is_nested),
        )
        self._seen[kind] += 1
        return "sampled" if self._seen[kind] > options.samples else None

    def _copied(self, operator: Operator, arguments: Arguments, site: Site) -> Case | None:
        tensors = dict(tensors_in(arguments))
        if not self._are_readable(operator, tensors, site):
            return None
        layouts = {key: Layout.of(tensor) for key, tensor in tensors.items()}
        return Case(operator, map_tensors(host.to_host, arguments), {}, "cpu", layouts)

    def _are_readable(self, operator: Operator, tensors: dict[str, Any], site: Site) -> bool:
        if any(tensor.is_meta or not host.is_plain(tensor) for tensor in tensors.values()):
            return False  # no kernel ran
        if obstacle := next(filter(None, map(host.obstacle, tensors.values())), None):
            outcome = Outcome(Case(operator, {}, {}, "cpu"), {}, Excuse.UNREADABLE, obstacle)
            self.drain()
            self._report(Finding(site, outcome))
        return not obstacle

    def _end(
        self, begun: _Begun, operator: Operator, args: Any, kwargs: Any, returned: Any
    ) -> None:
        site, is_fixed, case = begun
        arguments = operator.bind(args, kwargs)
        if case is None and (
            self.sensitivity or views.points_right(operator, args, kwargs, returned)
        ):
            self.skipped["view"] += 1
            return
        case = case or self._copied(operator, arguments, site)
        results = operator.results(returned, arguments)
        if case is None or not results or not self._are_readable(operator, results, site):
            return
        case.results = {key: host.to_host(result) for key, result in results.items()}
        devices = [layout.device.type for layout in case.layouts.values()]
        devices += [result.device.type for result in results.values()]
        case.device = next((device for device in devices if device != "cpu"), "cpu")
        if self._pool is not None and not is_fixed:
            self._waiting.append((site, case.bytes, self._pool.submit(guarded, case, self._judge)))
            self._waiting_bytes += case.bytes
            self.drain(fully=False)
            return
        outcome = guarded(case, self._judge)
        self.drain()
        self._report(Finding(site, outcome, is_fixed and _substitute(results, outcome)))


def _substitute(results: dict[str, torch.Tensor], outcome: Outcome) -> bool:
    """Return whether there was anything to put in."""
    fitting = {k: x for k, x in outcome.substitutes.items() if x.shape == results[k].shape}
    for key, substitute in fitting.items():
        results[key].copy_(substitute.to(results[key].dtype))
    return bool(fitting)
