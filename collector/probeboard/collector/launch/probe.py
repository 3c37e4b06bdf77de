"""A `Probe` for a program that has no `with` for it, and whose models turn up as it runs."""

from __future__ import annotations

import math
import os
import signal
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import parent_process
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any, NoReturn

from probeboard.collector.launch.models import Models
from probeboard.collector.options import Numbers
from probeboard.collector.probe import Probe


class FoundProbe(Probe):
    def __init__(
        self, models: Models, folder: Path, rank: int | None, options: Mapping[str, Any]
    ) -> None:
        super().__init__(models.main, folder, **options)
        self._capture.rank = rank
        spans = Numbers("steps", options.get("steps", ())).rows()
        self._end_of_steps = max((stop for _, stop, _ in spans), default=math.inf)
        self._added: set[str] = set()
        self.is_open = False

    @property
    def wants_step(self) -> bool:
        return self._capture.is_step_wanted

    @property
    def has_all_steps(self) -> bool:
        return self._capture.step >= self._end_of_steps

    def record(self, models: Models) -> None:
        """Begin a step, unless one is open, and add to it the models that have turned up."""
        if not self.is_open:
            self.is_open, self._added = True, set()
            self._capture.resume(models.main)
        if session := self._capture.session:
            for name in sorted(models.others.keys() - self._added):
                self._added.add(name)
                session.add_module(name, models.others[name])

    def write_so_far(self) -> dict[str, Any] | None:
        """Return what the end file would hold if the run ended now."""
        recorder, run = self._capture.recorder, self._capture.run
        if recorder is None:
            return None
        recorder.rows.seal()
        recorder.rows.open()
        steps = [(span.start, span.stop, span.step) for span in run.steps]
        return {"run": run.header["run"], "steps": steps, "warnings": run.notices.rows()}

    def end_step(self) -> None:
        self.is_open = False
        self._capture.next_step()

    def end(self, error: BaseException | None = None) -> None:
        self.is_open = False
        self._capture.close(error)

    def remove_hooks(self) -> None:
        """In a forked process, where they record nothing and would hide a new capture's."""
        session, self._capture.session = self._capture.session, None
        if session is not None:
            session.detach()

    def close_before_sudden_exits(self, *, is_serving: bool) -> None:
        """`os._exit` runs no `atexit`. Nor does SIGTERM, with which a pool ends its workers."""
        before_os_exit(self.end)
        if is_serving and parent_process() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            with suppress(ValueError):  # only the main thread may
                signal.signal(signal.SIGTERM, self._on_termination)

    def _on_termination(self, number: int, interrupted: FrameType | None) -> None:
        homes = {frame.f_globals.get("__name__", "") for frame, _ in walk_stack(interrupted)}
        if not any(home.startswith("probeboard.") for home in homes):  # so the step is whole
            self.end()
        elif "probeboard.collector.lifecycle" in homes and self._capture.is_closed:
            again = threading.Timer(0.1, os.kill, (os.getpid(), number))  # once it is written
            again.daemon = True
            again.start()
            return
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)


def before_os_exit(close: Callable[[BaseException], None]) -> None:
    plain_exit = os._exit

    def exit_now(status: int) -> NoReturn:
        try:
            close(SystemExit(status))
        finally:
            plain_exit(status)

    os._exit = exit_now
