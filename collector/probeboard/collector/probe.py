"""`Probe`, which a training script wraps around its loop."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from probeboard.collector.capture import Capture
from probeboard.collector.experiments.plan import plan
from probeboard.collector.frameworks import adapter_for, as_models
from probeboard.collector.options import PHASES, ROLES, Options, checks_keywords
from probeboard.collector.run import Destination
from probeboard.core.warnings import Notice

_Value = TypeVar("_Value")


class Probe:
    """Records what a model computes in each `step()`, into the folder `path`.

    Args:
        model: A torch Module or a MindSpore Cell, or a list of them.
        level: "module"; "op", which adds operators; or "kernel", the dispatcher's operators.
        tensors: Whether to keep whole tensors, or the name patterns of the calls to keep them for.
        statistics: False records only the structure: calls, dtypes and shapes.
        checksums: Adds a CRC-32 of each tensor.
        tokens: Whether to record token ids, and a sketch of each token. A mapping names the
            model's arguments where they are not found: {"ids": "src", "mask": "keep"}.
        steps, ranks: Numbers, ranges, or text such as "4-6". None means all.
        first_step: The number of the first step, for a run that resumes.
        scope: The name patterns of the first and the last call to record in each step.
        include, exclude: Name patterns. A module brings what it holds.
        phases: Any of "forward", "backward" and "optimizer".
        roles: Any of "input", "parameter" and "output".
        overflow: Keeps the tensors around this many harmful births of NaN or Inf.
        stop_on_overflow: Raises NonFiniteError after the step in which they are all found.
        reference: A capture with checksums. Keeps the tensors of the first calls that differ.
        differences: How many such calls.
        isolate: Goes on from each module's boundary with the values of `reference`, which is then
            a golden run with tensors.
        replace: The modules that give the results of `reference` in place of their own.
        inside_compiled: Records the boundaries of modules inside `torch.compile` too.
        server, name: Where to upload each finished step, and what to call the run there.
        config: Settings of your own, to be stored with the run.

    A wrong option raises OptionError here. No later failure of the probe reaches the script,
    but for ExperimentError, when `isolate` or `replace` cannot be done.
    """

    @checks_keywords
    def __init__(
        self,
        model: Any,
        path: str | os.PathLike[str],
        *,
        level: str = "op",
        tensors: bool | str | Iterable[str] = False,
        statistics: bool = True,
        checksums: bool = False,
        tokens: bool | Mapping[str, str] = True,
        steps: int | str | Iterable[int | str | range] | None = None,
        ranks: int | str | Iterable[int | str | range] | None = None,
        first_step: int = 0,
        scope: Iterable[str] | None = None,
        include: str | Iterable[str] | None = None,
        exclude: str | Iterable[str] | None = None,
        phases: str | Iterable[str] = PHASES,
        roles: str | Iterable[str] = ROLES,
        overflow: int = 0,
        stop_on_overflow: bool = False,
        reference: str | os.PathLike[str] | None = None,
        differences: int = 1,
        isolate: bool = False,
        replace: str | Iterable[str] | None = None,
        inside_compiled: bool = False,
        server: str | None = None,
        name: str | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        options = Options.parse(
            level=level,
            tensors=tensors,
            statistics=statistics,
            checksums=checksums,
            tokens=tokens,
            steps=steps,
            ranks=ranks,
            first_step=first_step,
            scope=scope,
            include=include,
            exclude=exclude,
            phases=phases,
            roles=roles,
            overflow=overflow,
            stop_on_overflow=stop_on_overflow,
            reference=reference,
            differences=differences,
            isolate=isolate,
            replace=replace,
            inside_compiled=inside_compiled,
            config=config,
        )
        self._models = as_models(model)
        destination = Destination.checked(path, server, name)
        adapter = adapter_for(self._models)
        experiment = plan(options, adapter, self._models) if options.is_experiment else None
        self._capture = Capture(adapter, destination, options, experiment)
        self._enabled = True
        self._is_stepping = False

    def __enter__(self) -> Probe:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the capture, and give its upload a few seconds to finish."""
        self._capture.close()

    @property
    def enabled(self) -> bool:
        """Set it at any time. A step that begins while it is False is not recorded at all."""
        return self._enabled

    @enabled.setter
    def enabled(self, enabled: bool) -> None:
        self._enabled = bool(enabled)
        if self._capture.recorder is not None:
            self._capture.recorder.selection.is_paused = not enabled

    @contextmanager
    def step(self) -> Iterator[None]:
        """One training step: forward, backward and the optimizer's step."""
        if self._is_stepping:
            self._capture.notices.warn(Notice.STEP_NESTED())
            yield
            return
        self._is_stepping = True
        try:
            if self._enabled:
                self._capture.resume(self._models)
            yield
        except BaseException as error:
            self._capture.suspend(error)
            self._capture.next_step(may_stop=False)
            raise
        else:
            self._capture.next_step()
        finally:
            self._is_stepping = False

    def save(self, name: str, value: _Value, *, gradient: bool = True) -> _Value:
        """Record a value under a name of your own, and later its gradient. Returns the value."""
        if self._capture.session is not None:
            self._capture.session.save(str(name), value, gradient)
        elif not self._is_stepping:
            self._capture.notices.warn(Notice.SAVED_OUTSIDE_STEP(name=repr(name)))
        return value
