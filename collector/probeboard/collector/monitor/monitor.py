"""`Monitor`, which a training script leaves on for the whole run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

from probeboard.collector.errors import OptionError
from probeboard.collector.frameworks import adapter_for, as_models
from probeboard.collector.monitor.options import MonitorOptions
from probeboard.collector.monitor.watch import Watch
from probeboard.collector.notices import Notices
from probeboard.collector.options import Numbers, checks_keywords
from probeboard.collector.run import Destination


class Monitor:
    """Records each step of `optimizer` into the folder `path`, until it is closed.

    Args:
        model: A torch Module or a MindSpore Cell, or a list of them.
        every: Records the steps whose number is a multiple of this.
        first_step: The number of the first step, for a run that resumes. It carries on the
            earlier steps that are in the folder.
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

    @checks_keywords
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
        options = MonitorOptions.parse(
            every=every,
            first_step=first_step,
            steps=steps,
            ranks=ranks,
            modules=modules,
            statistics=statistics,
            histogram=histogram,
            checksums=checksums,
            signs=signs,
            export=export,
            capture=capture,
            config=config,
        )
        if not (models := as_models(model)):
            raise OptionError("model is missing. It must be a Module or a Cell, or a list of them.")
        adapter, destination = adapter_for(models), Destination.checked(path, server, name)
        framework, notices = import_module(f"{__package__}.{adapter.name}"), Notices()
        self._training = framework.Training(models, optimizer, options.modules, notices)
        self._watch = Watch(adapter, models, self._training, destination, options, notices)
        notices.attempt(framework.attach, self._training, self._watch)

    def __enter__(self) -> Monitor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the run, and give its upload a few seconds to finish."""
        self._watch.close()

    def log(self, *, skipped: bool = False, **values: Any) -> None:
        """Add numbers, such as `loss`, to the step. It may come before or after the optimizer's.

        Under loss scaling of your own, give `loss_scale`, and say `skipped=True` in place of a
        step that is left out. torch's `GradScaler` needs neither.
        """
        if not self._watch.is_closed:
            self._training.observe(self._log, bool(skipped), values)

    def _log(self, skipped: bool, values: Mapping[str, Any]) -> None:
        if skipped:
            self._watch.before_update({})
            self._watch.after_update(skipped=True)
        self._watch.log({name: value for name, value in values.items() if value is not None})
