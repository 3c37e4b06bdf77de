"""Captures the models that a process calls, and decides where each step begins and ends."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from multiprocessing import parent_process
from typing import Any

from probeboard.collector.launch import own
from probeboard.collector.launch.models import Models
from probeboard.collector.launch.observer import Framework, Observer
from probeboard.collector.launch.plan import FINISHED, IDLE, TRAINS, Plan
from probeboard.collector.launch.requests import Request, is_warming_up
from probeboard.collector.notices import logger

_MOST_CALLS = 4096  # in a step whose end never comes


class Capturing(Observer):
    """A step begins with a call of a model. docs/run.md says what ends it."""

    def __init__(self, plan: Plan, framework: Framework) -> None:
        self._probe: Any = None
        self._inherited: list[Any] = []  # probes of the process that this one was forked from
        super().__init__(plan, framework)
        own.listeners.append(self._stand_down)

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self.is_done = own.is_capturing
        self._inherited += filter(None, [self._probe])
        self._probe = None
        self._is_training = self._has_seen_call = self._has_seen_backward = False
        self._has_all_requests = self._is_idle = False
        self._forget_step()

    def _forget_step(self) -> None:
        self._calls = 0
        self._request: Request | None = None
        self._updated: set[int] = set()  # optimizers
        self._is_over: Callable[[], bool] = lambda: False
        self._goes_on: Callable[[Iterable[Any]], bool] = lambda _: False

    @property
    def _is_open(self) -> bool:
        return self._probe is not None and self._probe.is_open

    def _before_call(self, module: Any, args: Any, kwargs: Any) -> None:
        if self._is_idle and self._claimed is not None:
            self._is_idle = False
            self._claimed.forget(IDLE)
        self._has_seen_call |= not self._framework.is_evaluating(module)
        is_over = self._is_over() and not self._goes_on((*args, *kwargs.values()))
        if self._is_open and (is_over or self._is_full):
            self._end_step()
        if self.is_done or (not self._is_training and is_warming_up()):
            return
        if self._optimizers and not self._is_training and not self._is_evaluation(module):
            self._begin_training()
        if self._has_all_requests:
            return
        self._find_main(module)
        if self._is_training and not self._is_open and self._is_evaluation(module):
            return
        if not (self._is_training or self._has_seen_backward):
            self._follow_requests(module, args, kwargs)
        if not self._has_all_requests:
            if module not in self._models and (self._probe is None or self._probe.wants_step):
                self._models.add(module)
            self._begin_step()
            self._calls += 1

    def _after_call(self) -> None:
        """An engine may kill its workers when it is done. The command then ends their captures."""
        is_worker = parent_process() is not None and not self._is_training
        if is_worker and self._is_open and self._claimed is not None:
            self._is_idle = True
            self._claimed.note(IDLE, json.dumps(self._probe.write_so_far()))

    def _follow_requests(self, module: Any, args: Any, kwargs: Any) -> None:
        if self._request is not None and not self._request.takes(module, args, kwargs):
            self._end_step()
        if self._request is None and not self._has_all_requests:
            self._request = Request(self._framework, self._models)
            self._request.takes(module, args, kwargs)

    def _before_update(self, optimizer: Any, runs_model: bool) -> None:
        # Where the whole pass is compiled, the update is all that can be seen.
        if runs_model or not self._has_seen_call:
            self._begin_training_step()
        self._updated.add(id(optimizer))

    def _before_exchange(self) -> bool:
        """A pipeline's later stages receive before they call their model.

        In inference they cannot know by then whether a step begins, so the ranks' sends and
        receives would not pair up.
        """
        if not self._optimizers:
            return False
        if self.running or not self._framework.is_real_call(()):
            return self._is_training
        if not self._models.main:
            self._models.find_main(None, self._trained(self._optimizers.values()))
        if self._models.main and not self._framework.is_evaluating(self._models.main[0]):
            self._begin_training_step()
        return self._is_training

    def _begin_training_step(self) -> None:
        """With no call of a model to go by."""
        if self._is_open and self._is_over():
            self._end_step()
        if not self._is_training:
            self._begin_training()
        if not (self.is_done or self._models.main):
            self._models.find_main(None, self._trained(self._optimizers.values()))
        if self._models.main:
            self._begin_step()

    def _after_step(self, optimizer: Any) -> None:
        if not self._is_open:
            return
        self._note_training()
        self._updated.add(id(optimizer))
        self._is_over = lambda: True
        self._goes_on = self._framework.pending_graphs()  # as a GAN's generator goes on
        # Until then, another optimizer may still have its turn in this step.
        if self._updated.issuperset(self._optimizers) and self._framework.is_real_call(()):
            self._end_step()

    def _after_backward(self, loss: Any, is_spent: Callable[[Any], Callable[[], bool]]) -> None:
        if self._is_open and not self._optimizers:
            self._has_seen_backward = True
            self._is_over = is_spent([*self._models.main, *self._models.others.values()])

    def _is_evaluation(self, module: Any) -> bool:
        """A teacher's call looks the same, but belongs to the step that follows."""
        if not self._framework.is_evaluating(module):
            return False
        self._find_main(module)
        return self._models.is_main(module)

    @property
    def _is_full(self) -> bool:
        return self._calls >= _MOST_CALLS and self._probe.wants_step

    def _find_main(self, module: Any) -> None:
        if not self._models.main:
            self._models.find_main(module, self._trained(self._optimizers.values()))

    def _begin_training(self) -> None:
        """What came before was a check or an evaluation. Training is recorded from its step 0."""
        if self._probe is not None:
            self._close()
            logger.warning("Probeboard: training has begun, so the capture starts again.")
            self._probe, self._models = None, Models(self._framework)
        self._is_training, self._has_all_requests = True, False

    def _note_training(self) -> None:
        if self._claimed is not None and not self._claimed.has(TRAINS):
            self._claimed.note(TRAINS)
        self._is_training = True

    def _begin_step(self) -> None:
        with self._framework.beneath_hooks():
            if self._probe is None:
                self._probe = self._make_probe()
            self._probe.record(self._models)

    def _make_probe(self) -> Any:
        from probeboard.collector.launch.probe import FoundProbe

        for inherited in self._inherited:
            inherited.remove_hooks()
        claim, rank = self._claim()
        claim.forget(FINISHED)
        with own.not_the_programs():
            probe = FoundProbe(self._models, claim.folder, rank, self._plan.options)
        probe.close_before_sudden_exits(is_serving=not self._is_training)
        return probe

    def _end_step(self) -> None:
        self._forget_step()
        if not self._is_open:
            return
        with self._framework.beneath_hooks():
            self._probe.end_step()
        if self._probe.has_all_steps and self._claimed is not None:
            self._close()
            self._claimed.note(FINISHED)
            if self._is_training:
                self._finish()
            else:  # training may still follow
                self._has_all_requests, self._models = True, Models(self._framework)
                self._framework.watch_calls(bool(self._optimizers))

    def _close(self, error: BaseException | None = None) -> None:
        self._forget_step()
        if self._probe is not None:
            with self._framework.beneath_hooks():
                self._probe.end(error)

    def _abandon(self, error: Exception) -> None:
        self._close(error)

    def _stand_down(self) -> None:
        """Two captures of one model would each miss calls, and the program's own comes first."""
        self._close()
        self._finish()
