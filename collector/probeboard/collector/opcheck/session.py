"""Carries a check from step to step. `OpCheck` and the drop-in classes are faces of this."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from torch.optim import optimizer as optimizers

from probeboard.collector import environment
from probeboard.collector.lifetime import ClosedAtExit
from probeboard.collector.notices import Notices
from probeboard.collector.opcheck.checker import Checker, Finding
from probeboard.collector.opcheck.mode import CheckMode
from probeboard.collector.opcheck.options import Options
from probeboard.collector.opcheck.report import Report
from probeboard.collector.opcheck.sites import Site, Sites
from probeboard.collector.opcheck.step_file import StepFile
from probeboard.collector.pytorch import Adapter
from probeboard.collector.run import Destination, Run
from probeboard.core import capture
from probeboard.core.opcheck import records


class Session(ClosedAtExit):
    """Within a step, `resume` and `suspend` may alternate. `next_step` ends it."""

    def __init__(self, destination: Destination, options: Options, *, counts_steps: bool) -> None:
        """With `counts_steps`, the first forward call after an optimizer's step begins a step."""
        self.step = 0
        self.notices = Notices()
        self._destination = destination
        self._options = options
        self._counts_steps = counts_steps
        self._sites = Sites()
        self._report = Report(options)
        self._checker = Checker(options, self.notices, self._locate, self._add)
        self._run: Run | None = None
        self._file: StepFile | None = None
        self._last_file: StepFile | None = None
        self._hooks: ExitStack | None = None
        self._files_begun = 0
        self._has_updated = False
        super().__init__()

    def resume(self, _models: Sequence[Any] = ()) -> None:
        if self._hooks is not None or self._is_closed:
            return
        self._run = self._run or Run(self._destination, Adapter().process(), self.notices)
        if self._is_rank_wanted(self._run) and (self._counts_steps or self._is_step_wanted):
            self._hooks = hooks = ExitStack()
            hooks.callback(optimizers.register_optimizer_step_pre_hook(self._before_update).remove)
            hooks.callback(optimizers.register_optimizer_step_post_hook(self._after_update).remove)
            hooks.enter_context(CheckMode(self._checker))

    def suspend(self, error: BaseException | None = None) -> None:
        hooks, self._hooks = self._hooks, None
        if hooks is not None:
            if error is not None:
                self.notices.warn(f"The step ended early, with {type(error).__name__}.", gap=True)
            with hooks:  # workers enter modes too, and each restores a flag that all threads share
                self.notices.attempt(self._seal)

    def next_step(self) -> None:
        self.suspend()
        self._advance()

    def _finish(self) -> None:
        self.suspend()
        self._checker.close()
        if self._run is not None and self._is_rank_wanted(self._run):
            self.notices.attempt(self._end, self._run)

    @property
    def _is_step_wanted(self) -> bool:
        return self._options.steps is None or self.step in self._options.steps

    def _is_rank_wanted(self, run: Run) -> bool:
        return self._options.ranks is None or run.process.rank in self._options.ranks

    def _before_update(self, *_: Any) -> None:
        self._sites.is_updating = True

    def _after_update(self, *_: Any) -> None:
        self._sites.is_updating = self._sites.saw_forward = False
        self._has_updated = self._counts_steps

    def _advance(self) -> None:
        self._last_file, self._file = self._file or self._last_file, None
        self.step += 1

    def _locate(self) -> Site | None:
        site = self._sites.here()
        if self._has_updated and self._sites.saw_forward:
            self._has_updated = False
            self._seal()
            self._advance()
        if not self._is_step_wanted:
            return None
        self._opened()
        return site

    def _add(self, finding: Finding) -> None:
        self._report.add(self._opened(), finding, self._sites.stacks)

    def _opened(self) -> StepFile:
        if self._file is None:
            assert self._run is not None
            run = self._run
            if not run.header:
                run.start(records.KIND, **description(self._options))
            folder = run.folder / capture.step_folder(self.step, run.process.rank)
            self._file = StepFile(folder, {**run.header, "step": self.step}, self.notices)
            self._files_begun += 1
            if sensitivity := self._checker.sensitivity:
                sensitivity.is_calibrating = self._files_begun <= self._options.warmup
        return self._file

    def _seal(self) -> None:
        self._checker.drain()
        if self._file is not None:
            self._publish(self._file)

    def _publish(self, file: StepFile) -> None:
        assert self._run is not None
        file.seal(self._checker.skipped)
        self._run.publish(*file.paths)

    def _end(self, run: Run) -> None:
        if not self._report.statuses:
            self.notices.warn("No operator was checked.", gap=True)
        self._report.note_unmatched(self.notices)
        self._publish(self._file or self._last_file or self._opened())
        run.end()
        self._report.print_summary(run.folder)


def description(options: Options) -> dict[str, Any]:
    """What a check's header holds besides a capture's."""
    return {
        "checks_version": records.VERSION,
        "framework": Adapter.name,
        "method": options.perturb or records.REFERENCE,
        "environment": environment.describe(Adapter().environment([]), None),
    }
