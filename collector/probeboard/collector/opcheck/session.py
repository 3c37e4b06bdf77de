"""Carries a check from step to step. `OpCheck` and the drop-in classes are faces of this."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from torch.optim import optimizer as optimizers

from probeboard.collector import environment
from probeboard.collector.lifecycle import Lifecycle, is_failure
from probeboard.collector.opcheck.checker import Checker, Finding
from probeboard.collector.opcheck.mode import CheckMode
from probeboard.collector.opcheck.options import Options
from probeboard.collector.opcheck.report import Report
from probeboard.collector.opcheck.sites import Site, Sites
from probeboard.collector.opcheck.step_file import StepFile
from probeboard.collector.pytorch import Adapter
from probeboard.collector.recording.calls import OPTIMIZER
from probeboard.collector.run import Destination
from probeboard.core.opcheck import records
from probeboard.core.warnings import Clause, Notice


class Session(Lifecycle):
    """Within a step, `resume` and `suspend` may alternate. `next_step` ends it."""

    kind, patterns_match = records.KIND, Clause.ANY_OPERATOR()

    def __init__(self, destination: Destination, options: Options, *, counts_steps: bool) -> None:
        """With `counts_steps`, the first call after an optimizer's step begins a step."""
        super().__init__(Adapter(), destination, options)
        self._options = options
        self._counts_steps = counts_steps
        self._sites = Sites()
        self._report = Report(options)
        self._checker = Checker(options, self.notices, self._locate, self._add)
        self._file: StepFile | None = None
        self._hooks: ExitStack | None = None
        self._files_begun = 0
        self._has_updated = False

    def resume(self, _models: Sequence[Any] = ()) -> None:
        if self._hooks is not None or self.is_closed:
            return
        if self.is_rank_wanted and (self._counts_steps or self.is_step_wanted):
            self._hooks = hooks = ExitStack()
            hooks.callback(optimizers.register_optimizer_step_pre_hook(self._before_update).remove)
            hooks.callback(optimizers.register_optimizer_step_post_hook(self._after_update).remove)
            hooks.enter_context(CheckMode(self._checker))

    def suspend(self, error: BaseException | None = None) -> None:
        hooks, self._hooks = self._hooks, None
        if hooks is not None:
            if is_failure(error):
                self.notices.warn(Notice.STEP_ENDED_EARLY(error=type(error).__name__), gap=True)
            with hooks:  # workers enter modes too, and each restores a flag that all threads share
                self.notices.attempt(self._seal)

    def next_step(self) -> None:
        self.suspend()
        self._advance()

    def _stop(self) -> None:
        self.suspend()
        self._checker.close()
        if self.is_rank_wanted and not self._report.statuses:
            self.notices.warn(Notice.NO_OPERATOR_CHECKED(), gap=True)

    def _end(self, death: str | None) -> None:
        super()._end(death)
        if self.is_rank_wanted:
            self._report.print_summary(self.run.folder)

    def _describe(self) -> dict[str, Any]:
        return description(self._options)

    def _why_idle(self) -> str:
        return Clause.NO_OPERATOR_RAN()

    def _before_update(self, *_: Any) -> None:
        self._sites.is_updating = True

    def _after_update(self, *_: Any) -> None:
        """A second optimizer, with no forward pass since the first, ends no step of its own."""
        self._has_updated |= self._counts_steps and self._sites.saw_forward
        self._sites.is_updating = self._sites.saw_forward = False

    def _advance(self) -> None:
        self._file = None
        super()._advance()

    def _locate(self) -> Site | None:
        site = self._sites.here()
        if self._has_updated and site.phase != OPTIMIZER:
            self._has_updated = False
            self._seal()
            self._advance()
        if not self.is_step_wanted:
            return None
        self._opened()
        return site

    def _add(self, finding: Finding) -> None:
        self._report.add(self._opened(), finding, self._sites.stacks)

    def _opened(self) -> StepFile:
        if self._file is None:
            run = self._started_run()
            header = {**run.header, "step": self.step}
            self._file = StepFile(run.begin_step(self.step), header, self.notices)
            self._files_begun += 1
            if sensitivity := self._checker.sensitivity:
                sensitivity.is_calibrating = self._files_begun <= self._options.warmup
        return self._file

    def _seal(self) -> None:
        self._checker.drain()
        if self._file is not None:
            self._file.seal(self._checker.skipped)
            self.run.publish(*self._file.paths)


def description(options: Options) -> dict[str, Any]:
    """What a check's header holds besides a capture's."""
    return {
        "checks_version": records.VERSION,
        "method": options.perturb or records.REFERENCE,
        "environment": environment.describe(Adapter().environment([]), None),
    }
