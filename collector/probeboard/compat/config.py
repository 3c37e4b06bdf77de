"""Reads and checks msprobe's config.json, and turns it into the collector's options."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from probeboard.collector.errors import OptionError
from probeboard.collector.options import (
    PHASES,
    ROLES,
    Numbers,
    Options,
    Parser,
    Patterns,
    check_names,
    count,
    flag,
    one_of,
)
from probeboard.collector.run import Destination
from probeboard.compat.capture import Slice
from probeboard.core.operators import without_underscores


def _of_type(kind: type, words: str) -> Parser:
    def check(key: str, value: object) -> None:
        if not isinstance(value, kind):
            raise OptionError(f"{key} is {value!r}. It takes {words}.")

    return check


def _list_of(check_item: Parser) -> Parser:
    def check(key: str, value: Any) -> None:
        _of_type(list, "a list")(key, value)
        for item in value:
            check_item(key, item)

    return check


def _limit(key: str, value: object) -> None:
    if type(value) is not int or value == 0 or value < -1:
        raise OptionError(f"{key} is {value!r}. It takes a number from 1 up, or -1 for no limit.")


def _refused(cause: str, *harmless: object) -> Parser:
    def check(key: str, value: object) -> None:
        if value and value not in harmless:
            raise OptionError(f"{key} is {value!r}, which {cause}.")

    return check


def refusal(name: str, cause: str) -> Callable[..., NoReturn]:
    """Stands for a name of msprobe's. Callers take a failed import for a broken install."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise OptionError(f"{name} {cause}.")

    return refuse


def _slice(key: str, item: Any) -> None:
    _of_type(dict, "objects")(key, item)
    bound = _of_type(int, "a number")
    _check_keys(f"{key}.", item, {"dim": count, "size": count, "begin": bound, "end": bound})


def _load(key: str, value: Any) -> None:
    _of_type(dict, "an object")(key, value)
    numbers = dict.fromkeys(("step", "rank"), _list_of(Numbers))
    checks = {"path": _TEXT, "modules": _NAMES, "dump_after_load": flag, **numbers}
    _check_keys(f"{key}.", value, checks)


NEEDS_TOOLKIT = "needs Ascend's CANN toolkit and msprobe itself"
UNSUPPORTED = "Probeboard does not support"
_TEXT = _of_type(str, "text")
_NAMES = _list_of(_TEXT)
_SELECTION = {
    "scope": _NAMES,
    "list": _NAMES,
    "data_mode": _list_of(one_of("all", "forward", "backward", "input", "output")),
    "summary_mode": one_of("statistics", "md5", "xor"),
    "slice": _list_of(_slice),
    "request_id": _TEXT,
    "backward_input": _refused(NEEDS_TOOLKIT),
}
_CAPTURE_TASKS: dict[str, dict[str, Parser]] = {
    "statistics": {
        **_SELECTION,
        "tensor_list": _NAMES,
        "device": one_of("host", "device"),
        "precision": one_of("low", "high"),
        "diff_nums": _limit,
    },
    "tensor": {
        **_SELECTION,
        "file_format": _refused(NEEDS_TOOLKIT, "npy"),
        "bench_path": _TEXT,
        "diff_nums": _limit,
        **dict.fromkeys(("online_run_ut", "online_run_ut_recompute"), flag),
        **dict.fromkeys(("nfs_path", "host", "tls_path"), _TEXT),
        "port": _of_type(int, "a number"),
    },
    "structure": {},
    "nan_check": {},
    "overflow_check": {"overflow_nums": _limit, "check_mode": _refused(NEEDS_TOOLKIT, "all")},
}
TASKS = (*_CAPTURE_TASKS, "exception_dump", "run_ut", "acc_check", "free_benchmark", "grad_probe")
_COMMON: dict[str, Parser] = {
    "task": one_of(*TASKS),
    "dump_path": _TEXT,
    "level": one_of("L0", "L1", "L2", "mix", "debug"),
    **dict.fromkeys(("rank", "step"), _list_of(Numbers)),
    **dict.fromkeys(("async_dump", "enable_dataloader", "extra_info", "dump_enable"), flag),
    "precision": one_of("low", "high"),
    "risk_level": one_of("ALL", "CORE", "FOCUS"),
    "custom_op_namespaces": _NAMES,
    "load": _load,
    "seed": count,  # this and the next two are from before 1.1
    "is_deterministic": flag,
    "acl_config": _TEXT,
    **dict.fromkeys(TASKS, _of_type(dict, "an object")),
}
_DEFAULTS = {"task": "statistics", "dump_path": "./dump_path", "level": "L1"}


@dataclass(frozen=True)
class Config:
    file: Path | None
    values: Mapping[str, Any]
    written: Mapping[str, Any]  # in the file
    overrides: Mapping[str, Any]  # of common keys, or of the task's own

    @classmethod
    def load(cls, file: str | Path | None, **overrides: Any) -> Config:
        """Raises OptionError, naming the file, the key and what it may be."""
        path = None if file is None else Path(file).absolute()
        with _naming(file):
            return cls._checked(path, read_object(path), overrides)

    def overridden(self, **overrides: Any) -> Config:
        return self._checked(self.file, self.written, {**self.overrides, **overrides})

    def reloaded(self) -> Config:
        """A file that had `dump_enable` at the start is followed as it changes."""
        if "dump_enable" not in self.written:
            return self
        with _naming(self.file):
            written = {"dump_enable": self.written["dump_enable"], **read_object(self.file)}
            is_same = written == self.written
            return self if is_same else self._checked(self.file, written, self.overrides)

    @classmethod
    def _checked(
        cls, file: Path | None, written: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> Config:
        common = {key: value for key, value in overrides.items() if key in _COMMON}
        given = [*written.items(), *common.items()]
        values = {**_DEFAULTS, **{key: value for key, value in given if value is not None}}
        _check_keys("", values, _COMMON)
        if own := {key: value for key, value in overrides.items() if key not in _COMMON}:
            values[values["task"]] = {**values.get(values["task"], {}), **own}
        config = cls(file, values, written, overrides)
        if config.is_capture:
            _check_keys(f"{config.task}.", config.section, _CAPTURE_TASKS[config.task])
            config.options()
        return config

    @property
    def task(self) -> str:
        return str(self.values["task"])

    @property
    def is_capture(self) -> bool:
        return self.task in _CAPTURE_TASKS

    @property
    def level(self) -> str:
        return str(self.values["level"])

    @property
    def section(self) -> dict[str, Any]:
        """The task's own keys."""
        return {k: v for k, v in self.values.get(self.task, {}).items() if v is not None}

    def numbers(self, key: str) -> Numbers | None:
        return Numbers(key, self.values[key]) if self.values.get(key) else None

    def names(self, key: str) -> list[str]:
        return [without_underscores(name) for name in self.section.get(key, ())]

    @property
    def is_enabled(self) -> bool:
        return self.values.get("dump_enable") is not False

    def records_as(self, other: Config) -> bool:
        return {**self.values, "dump_enable": None} == {**other.values, "dump_enable": None}

    def value_of(self, key: str) -> Any:
        """As `debugger.config` gives it. Raises KeyError."""
        checks = _COMMON if key in _COMMON else _CAPTURE_TASKS.get(self.task, self.section)
        if key not in checks:
            raise KeyError(key)
        absent: Any = [] if key in ("rank", "step", "scope", "list") else None
        return (self.values if key in _COMMON else self.section).get(key, absent)

    def slices(self) -> list[Slice]:
        return [Slice(**item) for item in self.section.get("slice", ()) if item]

    def destination(self, server: str | None = None, name: str | None = None) -> Destination:
        """`online_run_ut` sends the capture to where another machine replays it."""
        section, folder = self.section, self.values["dump_path"]
        if section.get("online_run_ut") and section.get("nfs_path"):
            folder = section["nfs_path"]
        elif section.get("online_run_ut") and server is None:
            if not (section.get("host") and section.get("port", 0) > 0):
                raise OptionError("online_run_ut needs a server's host and port, or nfs_path.")
            scheme = "https" if section.get("tls_path") else "http"
            server = f"{scheme}://{section['host']}:{section['port']}"
        return Destination.checked(folder, server, name)

    def options(self) -> Options:
        section, scope = self.section, self.names("scope")
        modes = section.get("data_mode", ())
        phases = [phase for phase in PHASES if phase in modes]
        roles = [role for role in ROLES if role.replace("parameter", "input") in modes]
        reference = section.get("bench_path")
        options = Options(
            level="module" if self.level in ("L0", "debug") else "op",
            config={key: str(section[key]) for key in ("slice",) if section.get(key)} or None,
            statistics=self.task != "structure",
            checksums=section.get("summary_mode", "statistics") != "statistics",
            tensors=self._patterns("tensor_list") or (self.task == "tensor" and not reference),
            steps=self.numbers("step"),
            ranks=self.numbers("rank"),
            scope=Patterns("scope", scope * 2 if len(scope) == 1 else scope) if scope else None,
            include=self._patterns("list"),
            phases=phases or PHASES,
            roles=roles or ROLES,
            overflow=self._count("overflow_nums") if self.task.endswith("_check") else 0,
            reference=Path(reference).absolute() if reference else None,
            differences=self._count("diff_nums"),
        )
        if self.level == "debug":
            return replace(options, include=Patterns("level", "*.debug"))
        return options

    def _patterns(self, key: str) -> Patterns | None:
        return Patterns(key, self.names(key)) if self.section.get(key) else None

    def _count(self, key: str) -> int:
        limit: int = self.section.get(key, 1)
        return sys.maxsize if limit == -1 else limit


@contextmanager
def _naming(file: str | Path | None) -> Iterator[None]:
    try:
        yield
    except OptionError as error:
        raise OptionError(f"{file}: {error}" if file else str(error)) from None


def read_object(file: Path | None) -> dict[str, Any]:
    if file is None:
        return {}
    try:
        content = json.loads(file.read_bytes())
    except OSError as error:
        raise OptionError(f"it cannot be read ({error.strerror}).") from None
    except (ValueError, RecursionError) as error:
        raise OptionError(f"it is not JSON ({error}).") from None
    if not isinstance(content, dict):
        raise OptionError("it must hold a JSON object.")
    return content


def _check_keys(prefix: str, values: Mapping[str, Any], checks: Mapping[str, Parser]) -> None:
    check_names(values, checks, prefix)
    for key, value in values.items():
        checks[key](prefix + key, value)
