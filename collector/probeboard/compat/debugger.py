"""msprobe's `PrecisionDebugger`, for any framework."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Protocol

from probeboard.collector.capture import Capture
from probeboard.collector.errors import OptionError
from probeboard.collector.frameworks import Adapter, Session, as_models, check_models
from probeboard.collector.options import Numbers, checks_keywords, count
from probeboard.collector.run import Destination
from probeboard.compat.config import NEEDS_TOOLKIT, Config


class Task(Protocol):
    """What a debugger drives. `Capture` is one."""

    step: int

    def resume(self, models: Sequence[Any]) -> None: ...

    def suspend(self) -> None: ...

    def next_step(self) -> None: ...

    def close(self) -> None: ...


class Debugger:
    """There is one at a time. Making it again with the same arguments gives the same one."""

    adapter: ClassVar[Adapter]
    # By task: a module with `for_task(task, its keys, destination, steps, ranks) -> Task`.
    other_tasks: ClassVar[Mapping[str, str]] = {}
    _instance: ClassVar[Any] = None
    _arguments: object = None

    def __new__(cls, *_: Any, **__: Any) -> Any:
        if cls._instance is None:
            cls._instance = super().__new__(cls)
        return cls._instance

    @checks_keywords
    def __init__(
        self,
        config_path: str | Path | None = None,
        task: str | None = None,
        dump_path: str | Path | None = None,
        level: str | None = None,
        step: list[int | str] | None = None,
        *,
        model: Any = None,
        server: str | None = None,
        name: str | None = None,
    ) -> None:
        """The arguments override the file. `server` and `name` are those of `Probe`."""
        arguments = (config_path, task, dump_path, level, step, server, name)
        if arguments == self._arguments:
            return
        config = Config.load(
            config_path, task=task, dump_path=dump_path and str(dump_path), level=level, step=step
        )
        made = self._make_task(
            config, Destination.checked(config.values["dump_path"], server, name)
        )
        if self._arguments is not None:
            self._close()
        self._arguments = arguments
        self._config = config
        self._task: Task = made
        self._models = as_models(model)
        self._is_running = False
        self._open()

    @classmethod
    def start(
        cls, model: Any = None, token_range: Sequence[int] | None = None, rank_id: int | None = None
    ) -> None:
        """`token_range` is the first and the last call of the model to record, counted from 0."""
        self = cls._made()
        self._models = as_models(model) or self._models
        check_models(self.adapter, self._models)
        if isinstance(self._task, Capture):
            if not self._models and (self._config.level in ("L0", "mix") or token_range):
                raise OptionError(f"Level {self._config.level} needs a model: start(model).")
            self._task.rank = rank_id
            self._task.micro_steps = _span(token_range)
        self._is_running = True
        if self._config.is_enabled():
            self._task.resume(self._models)

    @classmethod
    def stop(cls) -> None:
        """The step's files are whole afterwards. `start` may add to the same step."""
        self = cls._made()
        self._is_running = False
        self._task.suspend()

    @classmethod
    def step(cls) -> None:
        self = cls._made()
        self._task.next_step()
        if self._is_running and self._config.is_enabled():
            self._task.resume(self._models)

    @classmethod
    def save(cls, variable: object, name: str, save_backward: bool = True) -> None:
        self = cls._made()
        if self._config.level == "debug" and self._config.is_enabled():
            self._task.resume([])
        if session := cls._session():
            session.save(str(name), variable, save_backward)

    @classmethod
    def set_init_step(cls, step: int) -> None:
        count("step", step)
        cls._made()._task.step = step

    @classmethod
    def monitor(cls, model: Any) -> None:
        """Starts the task grad_probe."""
        if cls._made()._config.task == "grad_probe":
            cls.start(model)

    @classmethod
    def register_custom_api(cls, module: Any, api: str, api_prefix: str | None = None) -> None:
        """Record the function `module.api` as one operator."""
        function = getattr(module, api, None)
        if not callable(function):
            raise OptionError(f"{getattr(module, '__name__', module)} has no function {api!r}.")
        operator = f"{api_prefix or getattr(module, '__name__', 'Custom')}.{api}"

        @wraps(function)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            session = cls._session()
            if session is None:
                return function(*args, **kwargs)
            return session.run_operator(operator, function, args, kwargs)

        _custom_apis.setdefault((id(module), api), function)
        setattr(module, api, recorded)

    @classmethod
    def restore_custom_api(cls, module: Any, api: str) -> None:
        if original := _custom_apis.pop((id(module), api), None):
            setattr(module, api, original)

    @classmethod
    def _made(cls) -> Debugger:
        if cls._instance is None or cls._instance._arguments is None:
            raise OptionError("Make a PrecisionDebugger first.")
        return cls._instance  # type: ignore[no-any-return]

    @classmethod
    def _session(cls) -> Session | None:
        return getattr(getattr(cls._instance, "_task", None), "session", None)

    def _make_task(self, config: Config, destination: Destination) -> Task:
        if config.task in self.other_tasks:
            task: Task = import_module(self.other_tasks[config.task]).for_task(
                config.task,
                config.section,
                destination,
                config.numbers("step"),
                config.numbers("rank"),
            )
            return task
        if not config.is_capture:
            raise OptionError(f"{config.file}: the task {config.task} {NEEDS_TOOLKIT}.")
        return Capture(self.adapter, destination, config.options())

    def _open(self) -> None:
        """A framework's debugger may set more up, once the task is made."""

    def _close(self) -> None:
        self._task.close()


_custom_apis: dict[tuple[int, str], Callable[..., Any]] = {}


def _span(token_range: Sequence[int] | None) -> Numbers | None:
    if token_range is None:
        return None
    return Numbers("token_range", "-".join(map(str, token_range)))
