"""The life of a run, from its first step to its end. `Probe`, `OpCheck` and `Monitor` share it."""

from __future__ import annotations

import atexit
import os
import sys
from abc import ABC, abstractmethod
from functools import cached_property
from multiprocessing import parent_process, util
from typing import Any, ClassVar

from probeboard.collector.frameworks import Adapter
from probeboard.collector.notices import Notices
from probeboard.collector.options import RunOptions
from probeboard.collector.run import Destination, Process, Run
from probeboard.core.warnings import Clause, Notice


class Lifecycle(ABC):
    """Counts the steps, says which are to be recorded, and starts and ends the run's files.

    It ends once: when it is closed or its process exits, but never in a forked child.
    """

    kind: ClassVar[str]
    patterns_match: ClassVar[str]  # what, in a warning

    def __init__(
        self,
        adapter: Adapter,
        destination: Destination,
        options: RunOptions,
        notices: Notices | None = None,
    ) -> None:
        self.step = options.first_step
        self.rank: int | None = None  # in place of the process's own
        self.notices = notices or Notices()
        self.is_closed = False
        self._adapter = adapter
        self._destination = destination
        self._run_options = options
        self._steps_ended = 0
        self._pid = os.getpid()
        self._earlier_errors = (sys.exc_info()[1], getattr(sys, "last_value", None))
        atexit.register(self._close_at_exit)
        # A forked worker of multiprocessing leaves without running `atexit`.
        self._finalizer = parent_process() and util.Finalize(None, self.close, exitpriority=0)

    def close(self, error: BaseException | None = None) -> None:
        """End the run. If an exception is on its way out, the run is marked as having died."""
        if self.is_closed or self.is_forked:
            return
        self.is_closed = True
        atexit.unregister(self._close_at_exit)
        if self._finalizer:
            self._finalizer.cancel()
        error = error or sys.exc_info()[1]
        is_death = is_failure(error) and all(error is not one for one in self._earlier_errors)
        self.notices.attempt(self._stop)
        self.notices.attempt(self._end, type(error).__name__ if is_death else None)
        self._earlier_errors = (None, None)

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    @cached_property
    def run(self) -> Run:
        """Made at the first step, as the script may make its process group after we are made."""
        process = self._adapter.process()
        if self.rank is not None:  # other processes may share the folder, unknown to us
            process = Process(self.rank, None)
        run = Run(self.kind, self._destination, process, self.notices)
        is_resumed = bool(self.notices.attempt(self._resume, run))
        self.notices.attempt(run.set_earlier_run_aside, is_resumed)
        return run

    @property
    def is_rank_wanted(self) -> bool:
        return self._run_options.has_rank(self.run.process.rank)

    @property
    def is_step_wanted(self) -> bool:
        return self._run_options.has_step(self.step)

    def _started_run(self) -> Run:
        run, options = self.run, self._run_options
        if not run.header:
            ranks = range(run.process.world_size or 0)
            run.start(
                framework=self._adapter.name,
                first_step=options.first_step,
                steps=options.steps and options.steps.rows(),
                ranks=[*filter(options.has_rank, ranks)] if options.ranks and ranks else None,
                **self._describe(),
            )
        return run

    def _advance(self) -> None:
        self.step += 1
        self._steps_ended += 1

    def _resume(self, run: Run) -> bool:
        """Take up the files of an earlier run, and say so, if this one carries it on."""
        return False

    @abstractmethod
    def _describe(self) -> dict[str, Any]:
        """What this kind of run adds to its header."""

    @abstractmethod
    def _stop(self) -> None:
        """Remove every hook, and write what is still held."""

    @abstractmethod
    def _why_idle(self) -> str:
        """Why no step was recorded, if the choice of steps is not the cause."""

    def _close_at_exit(self) -> None:
        """An uncaught exception ends a script, but not an interactive session."""
        self.close(None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))

    def _end(self, death: str | None) -> None:
        rank, world_size, _ = self.run.process
        if self.is_rank_wanted:
            self._say_what_was_missed()
        elif rank or not world_size or any(map(self._run_options.has_rank, range(world_size))):
            return
        else:
            self.notices.warn(
                Notice.NO_RANK_CHOSEN(ranks=self._run_options.ranks, count=world_size),
                gap=True,
            )
        self._started_run().end(death)

    def _say_what_was_missed(self) -> None:
        if self.run.steps:
            for option, patterns in self._run_options.filters().items():
                for text in sorted(patterns.unmatched):
                    self.notices.warn(
                        Notice.PATTERN_UNMATCHED(
                            option=option, pattern=repr(text), what=self.patterns_match
                        )
                    )
            return
        cause, steps = self._why_idle(), self._run_options.steps
        ran = range(self.step - self._steps_ended, self.step)
        if ran and steps is not None and not any(step in steps for step in ran):
            cause = Clause.NO_STEP_CHOSEN(steps=steps, first=ran[0], last=ran[-1])
        self.notices.warn(Notice.NOTHING_RECORDED(cause=cause), gap=True)


def is_failure(error: BaseException | None) -> bool:
    if isinstance(error, SystemExit):
        return error.code not in (0, None)
    return error is not None and not isinstance(error, (GeneratorExit, StopIteration))
