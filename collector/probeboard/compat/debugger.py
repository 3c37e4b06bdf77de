"""msprobe's `PrecisionDebugger`, for any framework."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Optional, Protocol

from probeboard.collector.errors import OptionError
from probeboard.collector.frameworks import Adapter, Session, as_models, check_models
from probeboard.collector.notices import Notices
from probeboard.collector.options import Numbers, checks_keywords, count
from probeboard.collector.run import Destination
from probeboard.compat.capture import DropInCapture, Slice
from probeboard.compat.config import NEEDS_TOOLKIT, Config
from probeboard.compat.loading import capture_with_load


class Task(Protocol):
    """What a debugger drives. `DropInCapture` is one."""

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
    seed_all: ClassVar[Callable[[int, bool], None]]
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
        destination = config.destination(server, name)
        made = self._make_task(config, destination)
        if self._arguments is not None:
            self._close()
        self._arguments = arguments
        self._config = config
        self._server, self._name = server, name
        self._task: Task = made
        self._tasks = {destination.folder: (config, made)}  # with what each was made from
        self._models = as_models(model)
        self._is_running = False
        self._start_options: _StartOptions = (None, None, None)
        self._notices = Notices()
        self.config = Settings(self)
        self.service = Service(self)
        if config.values.keys() & {"seed", "is_deterministic"}:
            is_deterministic = config.values.get("is_deterministic", False)
            type(self).seed_all(config.values.get("seed", 1234), is_deterministic)
        self._open()

    @classmethod
    def start(
        cls,
        model: Any = None,
        token_range: Sequence[int] | None = None,
        rank_id: int | None = None,
        scheduled_tokens: Mapping[str, int] | None = None,
    ) -> None:
        """`token_range` is the first and the last call of the model to record, counted from 0.

        `scheduled_tokens` counts each request's tokens in the batch, for the key `request_id`.
        """
        self = cls._made()
        self._models = as_models(model) or self._models
        check_models(self.adapter, self._models)
        needs_model = self._config.level in ("L0", "mix") or token_range
        if "load" in self._config.values and not self._models:
            raise OptionError("load needs a model: start(model).")
        if isinstance(self._task, DropInCapture) and needs_model and not self._models:
            raise OptionError(f"Level {self._config.level} needs a model: start(model).")
        self._start_options = (_span(token_range), rank_id, scheduled_tokens)
        self._is_running = True
        self._resume(self._models)

    @classmethod
    def stop(cls) -> None:
        """The step's files are whole afterwards. `start` may add to the same step."""
        self = cls._made()
        self._is_running = False
        self._task.suspend()

    @classmethod
    def step(cls, dump: bool = True) -> None:
        """With `dump=False`, as after an engine's warm-up, the step is dropped and not counted."""
        self = cls._made()
        task = self._task
        if dump:
            task.next_step()
        elif isinstance(task, DropInCapture):
            task.discard_step()
        if self._is_running:
            self._resume(self._models)
        may_be_killed = self._is_serving() and not self._config.section.get("online_run_ut")
        if isinstance(task, DropInCapture) and (task.has_all_steps or may_be_killed):
            task.rest()

    @classmethod
    def save(cls, variable: object, name: str, save_backward: bool = True) -> None:
        self = cls._made()
        if self._config.level == "debug":
            self._resume([])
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

    def _resume(self, models: Sequence[Any]) -> None:
        try:
            self._config = self._config.reloaded()
            self._follow_config()
        except OptionError as error:  # the file may be half written
            self._notices.log(f"{error} Nothing is recorded until that is mended.")
            self._task.suspend()
            return
        if self._config.is_enabled and self._apply_start_options():
            self._task.resume(models)
        else:
            self._task.suspend()

    def _follow_config(self) -> None:
        """Each folder has a task of its own, and keeps it while the debugger is sent elsewhere."""
        config, current = self._config, self._task
        if any(task is current and made is config for made, task in self._tasks.values()):
            return
        destination = config.destination(self._server, self._name)
        made_from, task = self._tasks.get(destination.folder, (config, None))
        if task is not None and task.step != current.step:
            task.next_step()
        is_within_step = getattr(task, "recorder", None) is not None
        if task is None or not (is_within_step or made_from.records_as(config)):
            task = self._replace(task, self._make_task(config, destination))
            self._tasks[destination.folder] = config, task
        elif made_from.records_as(config):
            self._tasks[destination.folder] = config, task
        if task is not current:
            self._leave(current)
            self._task, task.step = task, current.step

    def _replace(self, earlier: Task | None, task: Task) -> Task:
        if isinstance(earlier, DropInCapture) and isinstance(task, DropInCapture):
            task.carry_on(earlier)
        elif isinstance(earlier, DropInCapture) and not earlier.has_begun:
            earlier.drop()
        elif earlier is not None:
            earlier.close()
        return task

    def _leave(self, task: Task) -> None:
        task.suspend()
        if not isinstance(task, DropInCapture) or task.is_closed:
            return
        if task.has_begun:
            task.rest()
        else:
            task.drop()
            self._tasks = {key: one for key, one in self._tasks.items() if one[1] is not task}

    def _apply_start_options(self) -> bool:
        """Return whether this batch is to be recorded."""
        task, (span, rank, scheduled) = self._task, self._start_options
        if not isinstance(task, DropInCapture):
            return True
        task.micro_steps, task.rank, task.slices[:] = span, rank, self._config.slices()
        if (request := self._config.section.get("request_id")) and scheduled:
            if request not in scheduled:
                self._notices.log(f"batches that lack the request {request!r} are not recorded.")
                return False
            task.slices.append(Slice.of_request(request, scheduled))
        return True

    def _is_serving(self) -> bool:
        """An engine's workers are killed between steps, which is no sign of trouble."""
        return False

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
        if (load := config.values.get("load")) is not None:
            return capture_with_load(self.adapter, destination, config.options(), load)
        return DropInCapture(self.adapter, destination, config.options())

    def _open(self) -> None:
        """A framework's debugger may set more up, once the task is made."""

    def _close(self) -> None:
        for _, task in self._tasks.values():
            task.close()


class Settings:
    """`debugger.config`. A key that is assigned overrides the file from the next `start`."""

    _debugger: Debugger

    def __init__(self, debugger: Debugger) -> None:
        vars(self)["_debugger"] = debugger

    def __getattr__(self, key: str) -> Any:
        try:
            return vars(self)["_debugger"]._config.value_of(key)
        except KeyError:
            raise AttributeError(f"the config has no key {key!r}") from None

    def __setattr__(self, key: str, value: object) -> None:
        plain = str(value) if isinstance(value, Path) else value
        self._debugger._config = self._debugger._config.overridden(**{key: plain})


class Service:
    """What callers use of `debugger.service`."""

    def __init__(self, debugger: Debugger) -> None:
        self.config = debugger.config
        self._debugger = debugger

    @property
    def current_iter(self) -> int:
        return self._debugger._task.step

    def reset_status(self) -> None:
        """verl ends each stage with this, and never calls `step`."""
        if isinstance(task := self._debugger._task, DropInCapture):
            task.rest()

    _reset_status = reset_status


_StartOptions = tuple[Optional[Numbers], Optional[int], Optional[Mapping[str, int]]]
_custom_apis: dict[tuple[int, str], Callable[..., Any]] = {}


def _span(token_range: Sequence[int] | None) -> Numbers | None:
    if token_range is None:
        return None
    return Numbers("token_range", "-".join(map(str, token_range)))
