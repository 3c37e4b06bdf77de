"""What the recording core asks of a framework, and which adapter answers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

from probeboard.collector.errors import OptionError

if TYPE_CHECKING:
    from probeboard.collector.recording.recorder import Recorder
    from probeboard.collector.recording.values import TensorReader
    from probeboard.collector.run import Process

# By the framework's module: the adapter's package, which has `Adapter` and `seeds.seed`.
_ADAPTERS = {"torch": "probeboard.collector.pytorch", "mindspore": "probeboard.collector.mindspore"}


class Session(Protocol):
    """The hooks that feed one recorder."""

    def attach(self) -> None: ...

    def detach(self) -> None:
        """Remove every hook, even after `attach` failed halfway."""

    def save(self, name: str, value: object, gradient: bool) -> None: ...

    def add_module(self, path: str, module: Any) -> None:
        """Also record a module that is no part of the models."""

    def run_operator(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Call any function, and record it as one operator."""


class Adapter(Protocol):
    name: str
    model_type: type

    def process(self) -> Process: ...

    def environment(self, models: Sequence[Any]) -> Mapping[str, object]: ...

    def reader(self) -> TensorReader: ...

    def session(self, models: Sequence[Any], recorder: Recorder) -> Session: ...


def imported_frameworks() -> list[str]:
    return [package for framework, package in _ADAPTERS.items() if framework in sys.modules]


def adapter_for(models: Sequence[object]) -> Adapter:
    # MSAdapter's models are cells too, so it is asked first.
    msadapter = ["probeboard.collector.mindspore.msadapter"] * ("mindtorch.torch" in sys.modules)
    for package in (*msadapter, *imported_frameworks()):
        adapter: Adapter = import_module(package).Adapter()
        if all(isinstance(model, adapter.model_type) for model in models):
            return adapter
    raise _not_models(models)


def check_models(adapter: Adapter, models: Sequence[object]) -> None:
    if not all(isinstance(model, adapter.model_type) for model in models):
        raise _not_models(models)


def _not_models(models: Sequence[object]) -> OptionError:
    given = ", ".join(sorted({type(model).__name__ for model in models})) or "None"
    return OptionError(f"model is of type {given}. It takes a Module or a Cell, or a list of them.")


def as_models(model: object) -> list[Any]:
    if model is None:
        return []
    return list(model) if isinstance(model, (list, tuple)) else [model]
