"""Carries a capture from step to step. `Probe` and the drop-in debuggers are faces of this."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from probeboard.collector import environment
from probeboard.collector.errors import NonFiniteError
from probeboard.collector.frameworks import Adapter, Session
from probeboard.collector.lifetime import ClosedAtExit
from probeboard.collector.notices import Notices
from probeboard.collector.options import Numbers, Options
from probeboard.collector.recording.births import FirstBirths
from probeboard.collector.recording.departures import FirstDepartures
from probeboard.collector.recording.evidence import Trigger
from probeboard.collector.recording.recorder import Recorder
from probeboard.collector.run import Destination, Process, Run


class Capture(ClosedAtExit):
    """Within a step, `resume` and `suspend` may alternate. `next_step` ends it."""

    def __init__(
        self,
        adapter: Adapter,
        destination: Destination,
        options: Options,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.step = 0
        self.rank: int | None = None  # in place of the process's own
        self.micro_steps: Numbers | None = None  # to record only these
        self.notices = Notices()
        self.recorder: Recorder | None = None
        self.session: Session | None = None
        self._adapter = adapter
        self._destination = destination
        self._options = options
        self._config = config
        self._births = FirstBirths(options.overflow)
        self._triggers: list[Trigger] = [self._births] if options.overflow else []
        if options.reference is not None:
            self._triggers.append(FirstDepartures(options.reference, options.differences))
        self._run: Run | None = None
        self._steps_begun = self._steps_recorded = 0
        super().__init__()

    def resume(self, models: Sequence[Any]) -> None:
        """Attach the hooks, if this step and rank are to be recorded."""
        if self.session is None and not self._is_closed:
            self.notices.attempt(self._attach, models)

    def suspend(self, error: BaseException | None = None) -> None:
        """Remove the hooks, and leave the step's files whole."""
        session, self.session = self.session, None
        if session is None or self.recorder is None:
            return
        self.recorder.notices.attempt(session.detach)
        if error is not None:
            text = f"The step ended early, with {type(error).__name__}."
            self.recorder.notices.warn(text, gap=True)
        self.notices.attempt(self._seal, self.recorder)

    def next_step(self, *, may_stop: bool = True) -> None:
        """Raises NonFiniteError if the run is to stop."""
        self.suspend()
        recorder, self.recorder = self.recorder, None
        self.step += 1
        self._steps_begun += 1
        if recorder is None:
            return
        self._steps_recorded += 1
        if self._steps_recorded == 1:
            self.notices.attempt(_print_cost, recorder)
        if may_stop and self._options.stop_on_overflow and self._births.is_done:
            raise NonFiniteError(
                f"NaN or Inf was born in {self._births.harmful[0]}. "
                f"Run: probeboard overflow {self._destination.folder}"
            )

    def _finish(self) -> None:
        self.suspend()
        self.notices.attempt(self._end_run)

    def _attach(self, models: Sequence[Any]) -> None:
        run, steps = self._joined_run(), self._options.steps
        if not self._is_rank_wanted(run.process.rank) or not (steps is None or self.step in steps):
            return
        if self.recorder is None:
            self._start_run(run, models)
            reader = self._adapter.reader()
            self.recorder = Recorder(run, self.step, self._options, reader, self._triggers)
        self.recorder.selection.micro_steps = self.micro_steps
        self.recorder.open()
        self.session = self._adapter.session(models, self.recorder)
        self.session.attach()

    def _joined_run(self) -> Run:
        """Not before the first step, as the script may make its process group after the probe."""
        if self._run is None:
            process = self._adapter.process()
            if self.rank is not None:  # other processes may share the folder, unknown to us
                process = Process(self.rank, None)
            self._run = Run(self._destination, process, self.notices)
        return self._run

    def _start_run(self, run: Run, models: Sequence[Any]) -> None:
        if run.header:
            return
        options = self._options
        content = {
            "statistics": options.statistics,
            "sketches": options.statistics,
            "checksums": options.checksums or options.reference is not None,
            "tensors": bool(options.tensors or self._triggers),
        }
        facts = self.notices.attempt(self._adapter.environment, models) or {}
        run.start(
            "calls",
            framework=self._adapter.name,
            level=options.level,
            content=[name for name, is_held in content.items() if is_held],
            environment=environment.describe(facts, self._config),
        )

    def _is_rank_wanted(self, rank: int) -> bool:
        return self._options.ranks is None or rank in self._options.ranks

    def _seal(self, recorder: Recorder) -> None:
        recorder.seal()
        self._joined_run().publish(*recorder.paths)

    def _end_run(self) -> None:
        run = self._joined_run()
        rank, world_size, _ = run.process
        if self._is_rank_wanted(rank):
            self._say_what_was_missed()
        elif rank or not world_size or any(map(self._is_rank_wanted, range(world_size))):
            return
        else:
            self.notices.warn(
                f"Nothing was recorded: ranks={self._options.ranks} matches none of the run's "
                f"{world_size}, which count from 0.",
                gap=True,
            )
        self._start_run(run, [])
        run.end()

    def _say_what_was_missed(self) -> None:
        if self._steps_recorded or self.recorder is not None:
            for option, patterns in self._options.patterns().items():
                for text in sorted(patterns.unmatched):
                    self.notices.warn(f"In {option}, {text!r} matched no call.")
            return
        if not self._steps_begun:
            cause = "no step was begun. Put each one inside `with probe.step():`"
        elif self._options.steps is not None:
            span = f"{self.step - self._steps_begun} to {self.step - 1}"
            cause = f"steps={self._options.steps} matches none of the steps that ran, {span}"
        else:
            cause = "recording was switched off in every step"
        self.notices.warn(f"Nothing was recorded: {cause}.", gap=True)


def _print_cost(recorder: Recorder) -> None:
    print(
        f"Probeboard: recorded {recorder.call_count:,} calls in {recorder.bytes_written:,} bytes, "
        f"which added {recorder.seconds * 1000:,.0f} ms to the step ({recorder.paths[0].parent}).",
        file=sys.stderr,
    )
