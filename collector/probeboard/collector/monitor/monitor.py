"""`Monitor`, which a training script leaves on for the whole run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from probeboard.collector.errors import OptionError
from probeboard.collector.frameworks import adapter_for, as_models
from probeboard.collector.lifetime import ClosedAtExit
from probeboard.collector.monitor.options import MonitorOptions
from probeboard.collector.monitor.training import training_of
from probeboard.collector.monitor.watch import Watch
from probeboard.collector.options import Numbers, Patterns
from probeboard.collector.run import Destination


class Monitor(ClosedAtExit):
    """Records each step of `optimizer` into the folder `path`, until it is closed.

    Args:
        model: A torch Module or a MindSpore Cell, or a list of them.
        every: Records the steps whose number is a multiple of this.
        first_step: The number of the first step, for a run that resumes.
        steps, ranks: Numbers, ranges, or text such as "4-6". None means all.
        modules: Name patterns of the modules whose outputs and output gradients are recorded.
            None records only the outputs, of the outer ones that hold a weight. [] records none.
        statistics: Adds the maximum, minimum, mean, share of zeros and NaN count to each norm,
            and records the moments in every step and not only in every tenth.
        histogram: Bounds. Adds the share of each gradient's values between them.
        checksums: Adds a CRC-32 of each gradient.
        signs: Whether to keep the sign of every gradient element and not only of a sample, or the
            name patterns of the parameters to keep them for.
        export: "csv" or "tensorboard", or both, to write those files too.
        capture: After the first anomaly, captures this many steps as `Probe` does.
        server, name: Where to upload the run as it goes, and what to call it there.
        config: Settings of your own, to be stored with the run.

    A wrong option raises OptionError here. No later failure of the monitor reaches the script.
    """

    def __init__(
        self,
        model: Any,
        optimizer: Any,
        path: str | os.PathLike[str],
        *,
        every: int = 1,
        first_step: int = 0,
        steps: int | str | Iterable[int | str | range] | Numbers | None = None,
        ranks: int | str | Iterable[int | str | range] | Numbers | None = None,
        modules: str | Iterable[str] | None = None,
        statistics: bool = False,
        histogram: Sequence[float] = (),
        checksums: bool = False,
        signs: bool | str | Iterable[str] = False,
        export: str | Iterable[str] = (),
        capture: int = 0,
        server: str | None = None,
        name: str | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        options = MonitorOptions(
            every=every,
            first_step=first_step,
            steps=_numbers("steps", steps),
            ranks=_numbers("ranks", ranks),
            modules=None if modules is None else Patterns("modules", modules),
            statistics=statistics,
            histogram=histogram,
            checksums=checksums,
            signs=signs if isinstance(signs, bool) else Patterns("signs", signs),
            export=(export,) if isinstance(export, str) else tuple(export),
            capture=capture,
            config=config,
        )
        if not (models := as_models(model)):
            raise OptionError("model is missing. It must be a Module or a Cell, or a list of them.")
        adapter, destination = adapter_for(models), Destination.checked(path, server, name)
        self._training = training_of(adapter.name, models, optimizer, options.modules)
        self._watch = Watch(adapter, models, self._training, destination, options)
        self._watch.notices.attempt(self._training.attach, self._watch)
        super().__init__()

    def __enter__(self) -> Monitor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def log(self, *, skipped: bool = False, **values: Any) -> None:
        """Add numbers, such as `loss`, to the step. It may come before or after the optimizer's.

        Under loss scaling of your own, give `loss_scale`, and say `skipped=True` in place of a
        step that is left out. torch's `GradScaler` needs neither.
        """
        if not self._is_closed:
            self._training.observe(self._log, bool(skipped), values)

    def _finish(self) -> None:
        self._watch.notices.attempt(self._training.detach)
        self._training.observe(self._watch.close)

    def _log(self, skipped: bool, values: Mapping[str, Any]) -> None:
        if skipped:
            self._watch.before_update({})
            self._watch.after_update(skipped=True)
        self._watch.log({name: value for name, value in values.items() if value is not None})


def _numbers(option: str, given: object) -> Numbers | None:
    return given if given is None or isinstance(given, Numbers) else Numbers(option, given)
