"""What a framework's hooks report to: it knows which calls are outermost, and never fails them."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from multiprocessing import current_process
from typing import Any, Protocol
from weakref import WeakValueDictionary

from numpy.typing import NDArray

from probeboard.collector.frameworks import Adapter
from probeboard.collector.launch.models import Models
from probeboard.collector.launch.plan import Claim, Plan
from probeboard.collector.notices import logger
from probeboard.core.errors import ProbeboardError


class Framework(Protocol):
    forward_method: str

    def adapter(self) -> Adapter: ...

    def is_module(self, value: object) -> bool: ...

    def is_harness(self, module: Any) -> bool:
        """Whether it is the framework's own way to join a model to its loss or its optimizer."""

    def is_model(self, module: Any) -> bool:
        """Whether it has weights, unlike a loss, a metric or a transform."""

    def children(self, module: Any) -> Mapping[str, Any]: ...

    def modules(self, model: Any) -> Iterable[Any]: ...

    def own_weights(self, module: Any) -> Iterable[Any]: ...

    def weights_trained_by(self, optimizer: Any) -> Iterable[Any]: ...

    def outermost_optimizer(self, optimizer: Any) -> Any:
        """The training stack's wrapper around it, if there is one."""

    def is_real_call(self, inputs: Iterable[Any]) -> bool:
        """It is not, in a tracer, a backward pass or a data loader's worker."""

    def is_evaluating(self, module: Any) -> bool:
        """Whether it is in evaluation mode, with gradients off."""

    def pending_graphs(self) -> Callable[[Iterable[Any]], bool]:
        """A test of whether any of some inputs comes from a forward pass that ran before now."""

    def integers(self, value: object) -> NDArray[Any] | None:
        """A copy of a tensor of integers, or None for anything else."""

    def watch_calls(self, on: bool) -> None: ...

    def beneath_hooks(self) -> AbstractContextManager[None]:
        """A capture that is attached or detached within this leaves our hooks outermost."""


class Hook:
    """Replaces a method, and can be taken off and put back, so as to lie over a capture's own."""

    def __init__(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        self.plain = self.inner = getattr(owner, name)  # `inner` is what lies beneath it now
        self.is_on = False
        self._owner, self._name, self._wrapper = owner, name, wrapper

    def switch(self, on: bool) -> None:
        """If another wrapper lies over it, it stays where it is."""
        if on and not self.is_on:
            self.inner, self.is_on = getattr(self._owner, self._name), True
            setattr(self._owner, self._name, self._wrapper)
        elif not on and getattr(self._owner, self._name) is self._wrapper:
            self.is_on = False
            setattr(self._owner, self._name, self.inner)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        was_on = self.is_on
        self.switch(False)
        try:
            yield
        finally:
            self.switch(was_on)


class Observer(ABC):
    def __init__(self, plan: Plan, framework: Framework) -> None:
        self.is_done = False
        self.running: list[None] = []  # an entry for each call of a model's module, on any thread
        self._plan = plan
        self._framework = framework
        self._optimizers: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._on_fork)

    def call(self, run: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
        """`run` calls the module, through whatever hooks are in place by then."""
        running = self.running
        if not running and self._attempt(self._is_model_call, module, args, kwargs):
            self._attempt(self._before_call, module, args, kwargs)
        elif not running and module not in self._models:  # it may hold the loop, or a model
            return run(module, *args, **kwargs)
        running.append(None)
        try:
            result = run(module, *args, **kwargs)
        finally:
            running.pop()
        if not running:
            self._attempt(self._after_call)
        return result

    def optimizer_made(self, optimizer: Any) -> None:
        self._optimizers[id(optimizer)] = optimizer
        self._framework.watch_calls(not self.is_done)

    def before_update(self, optimizer: Any, *, runs_model: bool) -> None:
        """`runs_model` if the forward and backward passes are within the optimizer's step."""
        self._attempt(self._before_update, optimizer, runs_model)

    def before_exchange(self) -> bool:
        """The program is about to send or receive. Return whether a capture may see that."""
        return self._attempt(self._before_exchange) is not False

    def after_step(self, optimizer: Any) -> None:
        """The outermost optimizer's step has returned, or a loss scaler has left it out."""
        self.running = []  # a module whose own call holds the training loop is not in the way
        self._attempt(self._after_step, optimizer)

    def after_backward(self, loss: Any, is_spent: Callable[[Any], Callable[[], bool]]) -> None:
        """Given models, `is_spent` gives a test of whether their gradients were used since."""
        self._attempt(self._after_backward, loss, is_spent)

    def _before_exchange(self) -> bool:
        return True

    def _after_call(self) -> None:
        return None

    @abstractmethod
    def _before_call(self, module: Any, args: Any, kwargs: Any) -> None: ...

    @abstractmethod
    def _before_update(self, optimizer: Any, runs_model: bool) -> None: ...

    @abstractmethod
    def _after_step(self, optimizer: Any) -> None: ...

    @abstractmethod
    def _after_backward(self, loss: Any, is_spent: Callable[[Any], Callable[[], bool]]) -> None: ...

    @abstractmethod
    def _abandon(self, error: Exception) -> None:
        """End the run, which our own failure has cut short."""

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._models = Models(self._framework)
        self._claimed: Claim | None = None

    def _on_fork(self) -> None:
        self.running, self.is_done = [], False
        self._start_afresh()
        self._framework.watch_calls(not self.is_done)

    def _finish(self) -> None:
        self.is_done = True
        self._models = Models(self._framework)  # the program may want their memory back
        self._framework.watch_calls(False)

    def _is_model_call(self, module: Any, args: Any, kwargs: Any) -> bool:
        framework = self._framework
        return framework.is_model(module) and framework.is_real_call((*args, *kwargs.values()))

    def _trained(self, optimizers: Iterable[Any]) -> set[int]:
        return {id(one) for each in optimizers for one in self._framework.weights_trained_by(each)}

    def _claim(self) -> tuple[Claim, int | None]:
        """With the rank to use in place of the process's own, if it needs one."""
        rank, world_size, agree = self._framework.adapter().process()
        # Workers that form no process group are numbered in the order in which they were made.
        births = getattr(current_process(), "_identity", ())
        number = births[-1] - 1 if births and world_size == 1 and agree is None else None
        if self._claimed is None:
            place = (rank, world_size) if number is None else (number, None)
            self._claimed = self._plan.claim(*place)
        return self._claimed, number

    def _attempt(self, action: Callable[..., Any], *args: Any) -> Any:
        try:
            with self._lock:
                return None if self.is_done else action(*args)
        except ProbeboardError:  # the user asked for it, as with `stop_on_overflow`
            raise
        except Exception as error:  # noqa: BLE001
            logger.debug("Following the program failed", exc_info=error)
            logger.warning("Probeboard: this process is recorded no further: %r", error)
            self._abandon(error)
            self._finish()
            return None
