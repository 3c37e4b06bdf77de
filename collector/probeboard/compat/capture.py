"""A capture as msprobe's callers drive it. They never close it, and change it as it runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from probeboard.collector.capture import Capture
from probeboard.collector.experiments.plan import Experiment
from probeboard.collector.frameworks import Adapter
from probeboard.collector.options import Options
from probeboard.collector.recording.values import TensorReader, Traits
from probeboard.collector.run import Destination
from probeboard.core import capture, presence


class Slice(NamedTuple):
    """An item of msprobe's `slice`. It cuts each tensor that has that axis, at that size."""

    dim: int = 0
    size: int | None = None
    begin: int | None = 0
    end: int | None = None
    spares_weights: bool = False

    @classmethod
    def of_request(cls, request: str, scheduled_tokens: Mapping[str, int]) -> Slice:
        """An engine lays its requests' tokens end to end, in the order of that mapping."""
        counts = list(scheduled_tokens.values())
        begin = sum(counts[: list(scheduled_tokens).index(request)])
        return cls(0, sum(counts), begin, begin + scheduled_tokens[request], spares_weights=True)


class DropInCapture(Capture):
    def __init__(
        self,
        adapter: Adapter,
        destination: Destination,
        options: Options,
        experiment: Experiment | None = None,
    ) -> None:
        self.slices: list[Slice] = []  # they may change between one `resume` and the next
        self._earlier_content: list[str] = []
        self._is_resting = False
        slicing = cast(Adapter, _SlicingAdapter(adapter, self.slices))
        super().__init__(slicing, destination, options, experiment)

    @property
    def has_begun(self) -> bool:
        return "run" in vars(self)

    @property
    def has_all_steps(self) -> bool:
        steps = self._options.steps
        return steps is not None and all(stop <= self.step for _, stop, _ in steps.rows())

    def carry_on(self, earlier: DropInCapture) -> None:
        """Add the steps from now on to the run that `earlier` began, under other options."""
        self.step, self._steps_ended = earlier.step, earlier._steps_ended
        earlier.drop()
        if earlier.has_begun:
            earlier._wake()
            self.run, self.notices = earlier.run, earlier.notices
            self._earlier_content = self.run.header.get("content", [])
            if self._destination.server is None:  # an uploaded file may only grow
                self.run.header = {}

    def drop(self) -> None:
        """Write nothing more, not even an end."""
        self.suspend()
        self.is_closed = True

    def rest(self) -> None:
        """Mark the run as ended until it records again, since its process may well be killed."""
        is_due = self.has_begun and self.run.header and not (self._is_resting or self.session)
        if is_due and (self._destination.server is None or self.has_all_steps):
            self._is_resting = True
            self.notices.attempt(self.run.end)

    def discard_step(self) -> None:
        """Forget what the step has recorded, and keep its number for the next."""
        self.suspend()
        if self.recorder is not None and self._destination.server is not None:
            self.next_step()  # it has been uploaded
        elif self.recorder is not None:
            recorder, self.recorder = self.recorder, None
            self._wake()
            self.run.steps[-1:] = filter(None, [self.run.steps[-1][:-1]])
            for path in recorder.paths:
                path.unlink(missing_ok=True)
            for folder in list(recorder.paths[0].parents)[:2]:
                if not any(folder.iterdir()):
                    self.notices.attempt(folder.rmdir)

    def _attach(self, models: Sequence[Any]) -> None:
        if self.is_rank_wanted and self.is_step_wanted:
            self._wake()
        super()._attach(models)

    def _end(self, death: str | None) -> None:
        """Users stop a program once it is past the steps that they chose."""
        super()._end(None if self._is_resting and self.has_all_steps else death)

    def _wake(self) -> None:
        if self._is_resting:
            self._is_resting, start = False, self.run.folder / self.run._start_name
            self.run._upload = None  # the end closed it
            presence.announce(start)
            start.with_name(capture.end_file(start.name)).unlink(missing_ok=True)

    def _describe(self) -> dict[str, Any]:
        description = super()._describe()
        description["content"] = list({*description["content"], *self._earlier_content})
        return description


class _SlicingAdapter:
    def __init__(self, adapter: Adapter, slices: Sequence[Slice]) -> None:
        self._adapter = adapter
        self._slices = slices

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)

    def reader(self) -> TensorReader:
        reader = self._adapter.reader()
        return cast(TensorReader, _SlicingReader(reader, self._slices)) if self._slices else reader


class _SlicingReader:
    def __init__(self, reader: TensorReader, slices: Sequence[Slice]) -> None:
        self._reader = reader
        self._slices = slices

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def traits(self, tensor: Any) -> Traits:
        return self._reader.traits(self._cut(tensor))

    def elements(self, tensor: Any, traits: Traits) -> Any:
        return self._reader.elements(self._cut(tensor), traits)

    def _cut(self, tensor: Any) -> Any:
        """A subclass stays whole: slicing a distributed tensor may start a collective."""
        kind = type(tensor).__name__
        is_weight = any(base.__name__ == "Parameter" for base in type(tensor).__mro__)
        if not (kind == "Tensor" or is_weight) or tensor.is_sparse or tensor.is_nested:
            return tensor
        spans = {
            one.dim: slice(one.begin, one.end)
            for one in self._slices
            if one.dim < tensor.ndim and one.size in (None, tensor.shape[one.dim])
            if not (is_weight and one.spares_weights)
        }
        whole = (spans.get(axis, slice(None)) for axis in range(tensor.ndim))
        return tensor.detach()[tuple(whole)] if spans else tensor
