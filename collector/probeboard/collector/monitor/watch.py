"""Follows a run from step to step, as a framework's hooks report it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from typing import Any

from probeboard.collector import environment
from probeboard.collector.frameworks import Adapter
from probeboard.collector.lifecycle import Lifecycle
from probeboard.collector.monitor.details import Details
from probeboard.collector.monitor.exports import Export, open_export
from probeboard.collector.monitor.history_file import HistoryFile
from probeboard.collector.monitor.options import MonitorOptions
from probeboard.collector.monitor.reading import Reading, Row
from probeboard.collector.monitor.start import starting_facts
from probeboard.collector.monitor.training import Tensors, Training
from probeboard.collector.monitor.trigger import Trigger
from probeboard.collector.notices import Notices
from probeboard.collector.run import Destination, Run, read_object, start_files
from probeboard.core import capture, history
from probeboard.core.history import Quantity
from probeboard.core.warnings import Clause, Notice

_MAX_MEASUREMENTS = 200_000  # in one step, so that memory stays flat where no step ever ends
_MAX_LOGGED = 10_000
_MOMENTS_EVERY = 10  # records. They are running means, and a third of the cost


class Watch(Lifecycle):
    """A step ends with the optimizer's, but takes what is logged until the next one begins."""

    kind, patterns_match = history.KIND, Clause.ANY_MODULE()

    def __init__(
        self,
        adapter: Adapter,
        models: Sequence[Any],
        training: Training,
        destination: Destination,
        options: MonitorOptions,
        notices: Notices,
    ) -> None:
        super().__init__(adapter, destination, options, notices)
        self.hooks = ExitStack()  # what removes them
        self.sees_forward = False
        self.is_alone = False  # known to be the only rank
        self._models = models
        self._training = training
        self._options = options
        self._reader = adapter.reader()
        self._trigger = Trigger(adapter, models, destination, options)
        self._has_begun = False
        self._first_batch: object = None
        self._resumed: HistoryFile | None = None
        self._file: HistoryFile | None = None
        self._exports: list[Export] = []
        self._notes: dict[str, Any] = {}
        self._ended: Row | None = None
        self._updates = count()
        self._weights: Tensors = {}
        self._parts = 0  # in which this step's gradients came
        self._open_step()

    @property
    def is_recording(self) -> bool:
        return self._file is not None and self._is_wanted

    def begin(self, batch: object = None) -> None:
        """Something that only a new step does has happened. It may be said any number of times."""
        if not self._has_begun:
            self._start(batch)
        ended, self._ended = self._ended, None
        if ended is not None:
            self._write(ended)

    def measure(self, quantity: Quantity, name: str, tensor: Any) -> None:
        if self.is_recording and len(self._reading) < _MAX_MEASUREMENTS:
            self._reading.measure(quantity, name, tensor)
            if self._options.statistics:
                self._details.summarise(quantity, {name: tensor})

    def measure_all(self, quantity: Quantity, tensors: Tensors, *, sample: bool = False) -> None:
        if self.is_recording and (sample or len(self._reading) < _MAX_MEASUREMENTS):
            self._reading.measure_all(quantity, tensors, sample=sample)
            if self._options.statistics:
                self._details.summarise(quantity, tensors)

    def note(self, **facts: Any) -> None:
        """Facts about the run as a whole. Only those that have changed are written."""
        changed = {name: fact for name, fact in facts.items() if self._notes.get(name) != fact}
        if changed and self._file is not None:
            self._notes.update(changed)
            self._file.note(**changed)

    def set_loss_scale(self, scale: float) -> None:
        self._row.logged[history.LOSS_SCALE] = [scale]

    def before_update(self, gradients: Tensors, *, scale: float = 1.0) -> None:
        """`scale` is what these gradients are still multiplied by.

        A stack that updates one group at a time says it first with none, and then for each.
        """
        self.begin()
        if not self.is_recording:
            return
        self._gradient_scale = scale
        self.measure_all(Quantity.GRADIENT, gradients, sample=True)  # first, while they are cached
        self._details.probe(self._row, gradients, scale)
        self._parts += 1
        if self._parts == 1:
            self._weights = self._training.weights()
            self.measure_all(Quantity.WEIGHT, self._weights, sample=True)
            for group, rate in enumerate(self._training.learning_rates()):
                self._row.logged[history.learning_rate_name(group)] = [float(rate)]

    def after_update(self, *, skipped: bool = False) -> None:
        """End the step. A skipped one left the weights as they were."""
        row = self._row
        if skipped:
            row.logged[history.SKIPPED] = [1.0]
        if self.is_recording:
            self.notices.attempt(self._finish_row, not skipped)
        self._ended = row
        self._advance()
        self._open_step()
        self._trigger.next_step()
        self._trigger.check_gradients(row)
        self._trigger.check_loss(row)

    def log(self, values: Mapping[str, Any]) -> None:
        """With no forward pass in sight, only a repeated name tells that a step has begun."""
        if self._ended and not self.sees_forward and self._ended.logged.keys() & values.keys():
            self.begin()
        row = self._ended or self._row
        if self._options.has_step(row.step):
            for name, value in values.items():
                logged = row.logged.setdefault(name, [])
                logged.append(float(value))
                del logged[:-_MAX_LOGGED]
        if row is self._ended:
            self._trigger.check_loss(row)

    def _stop(self) -> None:
        self.notices.attempt(self.hooks.close)
        self.notices.attempt(self._trigger.close)
        self._training.observe(self._write_the_rest)
        if self._file is not None:
            for output in (self._file, *self._exports):
                self.notices.attempt(output.close)
            if self.run.steps and not self._steps_ended:
                self.notices.warn(Notice.NO_STEP_FINISHED(cause=self._why_idle()), gap=True)

    def _why_idle(self) -> str:
        if self._steps_ended:
            return Clause.EVERY_UNMATCHED(every=self._options.every)
        return Clause.OPTIMIZER_IDLE()

    def _start(self, batch: object) -> None:
        self._has_begun = True
        self.is_alone = self.run.process.world_size == 1
        if not self.is_rank_wanted:
            return
        self._first_batch = batch
        run, self._first_batch = self._started_run(), None
        self._file = self._resumed or HistoryFile(run)
        self._file.begin()
        self._exports = [open_export(kind, run) for kind in self._options.export]
        self.note(parameters=self._training.traits())

    def _resume(self, run: Run) -> bool:
        file, rank = HistoryFile(run), run.process.rank
        is_wanted = self.step > 0 and self._options.has_rank(rank)
        if not (is_wanted and file.resume(self.step, self._training.traits())):
            return False
        self._resumed = file
        for start, _, header in start_files(run.folder, rank):
            ending = read_object(start.with_name(capture.end_file(start.name)))
            has_steps = any(first < self.step for first, *_ in ending.get("steps", [[0]]))
            if header.get("kind") == self.kind and has_steps:  # what they lack, they still lack
                self.notices.texts.update((w["text"], w["gap"]) for w in ending.get("warnings", ()))
        return True

    def _describe(self) -> dict[str, Any]:
        attempt = self.notices.attempt
        facts = {
            **(attempt(self._adapter.environment, self._models) or {}),
            **(attempt(starting_facts, self._training, self._reader, self._first_batch) or {}),
        }
        return {"environment": environment.describe(facts, self._options.config)}

    def _open_step(self) -> None:
        self._row = Row(self.step)
        self._is_wanted = self._options.has_step(self.step)
        self._reading = Reading(self._training)
        self._details = Details(self._reader, self._options)
        self._weights = {}
        self._parts = 0
        self._gradient_scale = 1.0

    def _finish_row(self, is_updated: bool) -> None:
        if is_updated:
            self._reading.sample_updated(self._weights)
        if is_updated and (self._options.statistics or next(self._updates) % _MOMENTS_EVERY == 0):
            moments = (Quantity.FIRST_MOMENT, Quantity.SECOND_MOMENT)
            for quantity, tensors in zip(moments, self._training.moments()):
                self.measure_all(quantity, tensors)
        loss_scale = self._row.scalars().get(history.LOSS_SCALE) or 1.0
        scales = dict.fromkeys((Quantity.ACTIVATION_GRADIENT, Quantity.LOCAL_GRADIENT), loss_scale)
        scales[Quantity.GRADIENT] = self._gradient_scale or 1.0
        self._reading.finish(self._row, scales)
        self._details.finish(self._row, scales)
        if self._parts > 1:  # readers take the order of the columns for that of the model
            places = {name: place for place, name in enumerate(self._weights)}
            cells = self._row.cells
            gradients = [cell for cell in cells if cell[0] is Quantity.GRADIENT]
            for cell in sorted(gradients, key=lambda cell: places.get(cell[2], 0)):
                cells[cell] = cells.pop(cell)

    def _write(self, row: Row) -> None:
        # A data loader's forked worker may call the model.
        if self._file is None or self.is_forked or not self._options.has_step(row.step):
            return
        self._file.add(row)
        for export in self._exports:
            export.add(row)

    def _write_the_rest(self) -> None:
        """A script that stops at a bad loss leaves a step unfinished, and that one matters most."""
        self.begin()
        if self.is_recording and (self._row.logged or self._reading.is_under_way):
            self._finish_row(is_updated=False)
            self._write(self._row)
