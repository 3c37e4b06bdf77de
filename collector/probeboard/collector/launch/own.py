"""Notices when the program makes a capture of its own, with `Probe` or with the drop-in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from probeboard.collector.launch.plan import Plan
from probeboard.collector.notices import logger

listeners: list[Callable[[], None]] = []
is_capturing = False
_is_ours = False


def install() -> None:
    from probeboard.collector.capture import Capture

    plan, construct = Plan.of_this_process(), Capture.__init__

    @wraps(construct)
    def constructed(
        capture: Capture, adapter: Any, destination: Any, *args: Any, **more: Any
    ) -> None:
        global is_capturing
        if not (_is_ours or is_capturing):
            is_capturing = True
            plan.note_own_capture()
            for listener in listeners:
                listener()
            logger.warning(
                "Probeboard: the program makes a capture of its own, in %s, so `run` makes none.",
                destination.folder,
            )
        construct(capture, adapter, destination, *args, **more)

    if not plan.monitors:
        Capture.__init__ = constructed  # type: ignore[method-assign, assignment]


@contextmanager
def not_the_programs() -> Iterator[None]:
    global _is_ours
    _is_ours = True
    try:
        yield
    finally:
        _is_ours = False
