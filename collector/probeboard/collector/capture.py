"""Carries a capture from step to step. `Probe` and the drop-in debuggers are faces of this."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from probeboard.collector import environment
from probeboard.collector.errors import ExperimentError, NonFiniteError, OptionError
from probeboard.collector.experiments.plan import Experiment, surgery_for
from probeboard.collector.experiments.substitution import Substitution
from probeboard.collector.frameworks import Adapter, Session
from probeboard.collector.lifecycle import Lifecycle
from probeboard.collector.options import Numbers, Options
from probeboard.collector.recording.births import FirstBirths
from probeboard.collector.recording.departures import FirstDepartures
from probeboard.collector.recording.evidence import Trigger
from probeboard.collector.recording.recorder import Recorder
from probeboard.collector.run import Destination
from probeboard.core import capture
from probeboard.core.warnings import Clause, Notice


class Capture(Lifecycle):
    """Within a step, `resume` and `suspend` may alternate. `next_step` ends it."""

    kind, patterns_match = capture.KIND, Clause.ANY_CALL()

    def __init__(
        self,
        adapter: Adapter,
        destination: Destination,
        options: Options,
        experiment: Experiment | None = None,
    ) -> None:
        if experiment is not None and experiment.isolate and not experiment.reference.has_sketches:
            options = replace(options, boundaries="all")
        self.micro_steps: Numbers | None = None  # to record only these
        self.recorder: Recorder | None = None
        self.session: Session | None = None
        self._options = options
        self._models: Sequence[Any] = ()
        self._births = FirstBirths(options.overflow)
        self._triggers: list[Trigger] = [self._births] if options.overflow else []
        self._experiment = experiment
        if options.inside_compiled and not surgery_for(adapter).CAN_TAP:
            raise OptionError("inside_compiled needs torch 2.5 or later.")
        if experiment is not None:
            experiment.check_apart_from(destination.folder)
        self._departures = options.reference is not None and experiment is None
        if options.reference is not None and self._departures:
            self._triggers.append(FirstDepartures(options.reference, options.differences))
        self.tells_cost = True  # once
        super().__init__(adapter, destination, options)

    def resume(self, models: Sequence[Any]) -> None:
        """Attach the hooks, if this step and rank are to be recorded."""
        if self.session is None and not self.is_closed:
            self.notices.attempt(self._attach, models)

    def suspend(self, error: BaseException | None = None) -> None:
        """Remove the hooks, and leave the step's files whole."""
        session, self.session = self.session, None
        if session is None or self.recorder is None:
            return
        self.recorder.notices.attempt(session.detach)
        if error is not None:
            text = Notice.STEP_ENDED_EARLY(error=type(error).__name__)
            self.recorder.notices.warn(text, gap=True)
        self.notices.attempt(self._seal, self.recorder)

    def next_step(self, *, may_stop: bool = True) -> None:
        """Raises NonFiniteError if the run is to stop, and ExperimentError if it did nothing."""
        recorder = self.recorder
        try:
            if may_stop and recorder is not None and recorder.substitution is not None:
                self._end_experiment(recorder, recorder.substitution)
        finally:
            self.suspend()
            self.recorder = None
            self._advance()
        if recorder is None:
            return
        if self.tells_cost:
            self.tells_cost = False
            self.notices.attempt(_print_cost, recorder)
        if may_stop and self._options.stop_on_overflow and self._births.is_done:
            raise NonFiniteError(
                f"NaN or Inf was born in {self._births.harmful[0]}. "
                f"Run: probeboard overflow {self._destination.folder}"
            )

    def _stop(self) -> None:
        recorder = self.recorder
        if recorder is not None and recorder.substitution is not None:  # its step never ended
            try:
                self._end_experiment(recorder, recorder.substitution)
            except ExperimentError as error:
                self.notices.warn(str(error), gap=True)
        self.suspend()

    def _end_experiment(self, recorder: Recorder, substitution: Substitution) -> None:
        if self.session is None:  # the step's files were sealed when it was suspended
            recorder.open()
        try:
            substitution.finish()
        finally:
            if self.session is None:
                self.notices.attempt(self._seal, recorder)

    def _attach(self, models: Sequence[Any]) -> None:
        if not (self.is_rank_wanted and self.is_step_wanted):
            return
        if self.recorder is None:
            self._models = models
            run, reader = self._started_run(), self._adapter.reader()
            substitution = Substitution.of(self._experiment, self._adapter, models, run, self.step)
            self.recorder = Recorder(run, self.step, self._options, reader, self._triggers)
            if substitution is not None:
                substitution.recorder, self.recorder.substitution = self.recorder, substitution
        self.recorder.selection.micro_steps = self.micro_steps
        self.recorder.open()
        self.session = self._adapter.session(models, self.recorder)
        self.session.attach()

    def _describe(self) -> dict[str, Any]:
        options = self._options
        content = {
            "statistics": options.statistics,
            "sketches": options.statistics,
            "checksums": options.checksums or self._departures,
            "tensors": bool(options.tensors or options.boundaries or self._triggers),
        }
        facts = self.notices.attempt(self._adapter.environment, self._models) or {}
        return {
            "level": options.level,
            "phases": list(options.phases),
            "all_calls": options.records_all_calls and self.micro_steps is None,
            "isolated": bool(self._experiment and self._experiment.isolate),
            "content": [name for name, is_held in content.items() if is_held],
            "environment": environment.describe(
                {**facts, "experiment": self._experiment}, options.config
            ),
        }

    def _why_idle(self) -> str:
        if self._steps_ended:
            return Clause.SWITCHED_OFF()
        return Clause.NO_STEP_BEGUN()

    def _seal(self, recorder: Recorder) -> None:
        recorder.seal()
        self.run.publish(*recorder.paths)


def _print_cost(recorder: Recorder) -> None:
    print(
        f"Probeboard: recorded {recorder.call_count:,} calls in {recorder.bytes_written:,} bytes, "
        f"which added {recorder.seconds * 1000:,.0f} ms to the step ({recorder.paths[0].parent}).",
        file=sys.stderr,
    )
