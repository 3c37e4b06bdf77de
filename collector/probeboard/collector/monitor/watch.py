"""Follows a run from step to step, as a framework's hooks report it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from probeboard.collector import environment
from probeboard.collector.frameworks import Adapter
from probeboard.collector.monitor.details import Details
from probeboard.collector.monitor.exports import Export, open_export
from probeboard.collector.monitor.history_file import HistoryFile
from probeboard.collector.monitor.options import MonitorOptions
from probeboard.collector.monitor.reading import Reading, Row
from probeboard.collector.monitor.start import starting_facts
from probeboard.collector.monitor.training import Tensors, Training
from probeboard.collector.monitor.trigger import Trigger
from probeboard.collector.notices import Notices
from probeboard.collector.run import Destination, Run
from probeboard.core import history
from probeboard.core.history import Quantity

_MAX_MEASUREMENTS = 200_000  # in one step, so that memory stays flat where no step ever ends
_MAX_LOGGED = 10_000
_MOMENTS_EVERY = 10  # records. They are running means, and a third of the cost


class Watch:
    """A step ends with the optimizer's, but takes what is logged until the next one begins."""

    def __init__(
        self,
        adapter: Adapter,
        models: Sequence[Any],
        training: Training,
        destination: Destination,
        options: MonitorOptions,
    ) -> None:
        self.notices = Notices()
        self.step = options.first_step
        self.sees_forward = False
        self.is_alone = False  # known to be the only rank
        self._adapter = adapter
        self._models = models
        self._training = training
        self._destination = destination
        self._options = options
        self._reader = adapter.reader()
        self._trigger = Trigger(adapter, models, destination, options)
        self._run: Run | None = None
        self._file: HistoryFile | None = None
        self._exports: list[Export] = []
        self._notes: dict[str, Any] = {}
        self._ended: Row | None = None
        self._updates = count()
        self._pid = os.getpid()
        self._open_step()

    @property
    def is_recording(self) -> bool:
        return self._file is not None and self._is_wanted

    def begin(self, batch: object = None) -> None:
        """Something that only a new step does has happened. It may be said any number of times."""
        if self._run is None:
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
        """`scale` is what these gradients are still multiplied by."""
        self.begin()
        if not self.is_recording:
            return
        self._gradient_scale, self._weights = scale, self._training.weights()
        self.measure_all(Quantity.GRADIENT, gradients, sample=True)  # first, while they are cached
        self.measure_all(Quantity.WEIGHT, self._weights, sample=True)
        self._details.probe(self._row, gradients, scale)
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
        self.step += 1
        self._open_step()
        self._trigger.next_step()
        self._trigger.check_gradients(row)
        self._trigger.check_loss(row)

    def log(self, values: Mapping[str, Any]) -> None:
        """With no forward pass in sight, only a repeated name tells that a step has begun."""
        if self._ended and not self.sees_forward and self._ended.logged.keys() & values.keys():
            self.begin()
        row = self._ended or self._row
        if self._options.records(row.step):
            for name, value in values.items():
                logged = row.logged.setdefault(name, [])
                logged.append(float(value))
                del logged[:-_MAX_LOGGED]
        if row is self._ended:
            self._trigger.check_loss(row)

    def close(self) -> None:
        self.notices.attempt(self._trigger.close)
        self.notices.attempt(self._write_the_rest)
        if self._file is None or self._run is None:
            return
        unmatched = self._options.modules.unmatched if self._options.modules else ()
        for text in sorted(unmatched):
            self.notices.warn(f"In modules, {text!r} matched no module.")
        if self.step == self._options.first_step:
            self.notices.warn("Nothing was recorded: the optimizer was not seen to step.", gap=True)
        for output in (self._file, *self._exports):
            self.notices.attempt(output.close)
        self._run.end()

    def _start(self, batch: object) -> None:
        """Not before the first step, as the script may make its process group after the monitor."""
        run = self._run = Run(self._destination, self._adapter.process(), self.notices)
        self.is_alone = run.process.world_size == 1
        options, attempt = self._options, self.notices.attempt
        if options.ranks is not None and run.process.rank not in options.ranks:
            return
        facts = {
            **(attempt(self._adapter.environment, self._models) or {}),
            **(attempt(starting_facts, self._training, self._reader, batch) or {}),
        }
        ranks: Iterable[int] = range(run.process.world_size or 1)
        run.start(
            history.KIND,
            framework=self._adapter.name,
            ranks=options.ranks and [rank for rank in ranks if rank in options.ranks],
            environment=environment.describe(facts, options.config),
        )
        self._file = HistoryFile(run)
        self._exports = [open_export(kind, run) for kind in options.export]
        self.note(parameters=self._training.traits())

    def _open_step(self) -> None:
        self._row = Row(self.step)
        self._is_wanted = self._options.records(self.step)
        self._reading = Reading(self._training)
        self._details = Details(self._reader, self._options)
        self._weights = {}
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

    def _write(self, row: Row) -> None:
        is_forked = os.getpid() != self._pid  # a data loader's worker may call the model
        if self._file is None or is_forked or not self._options.records(row.step):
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
