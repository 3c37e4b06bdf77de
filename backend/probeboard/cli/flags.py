"""Makes flags of the server's settings, and settings of the flags."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from pydantic import ValidationError

from probeboard.api.settings import Settings
from probeboard.core.errors import ProbeboardError

_Command = TypeVar("_Command", bound=Callable[..., None])
_METAVARS = {
    "data": "FOLDER",
    "database": "URL",
    "workers": "N",
    "scheduler": "ADDRESS",
    "quota": "BYTES",
}


def setting_flags(*names: str) -> Callable[[_Command], _Command]:
    """A flag for each named setting, or for all."""

    def decorate(command: _Command) -> _Command:
        for name in reversed(names or tuple(Settings.model_fields)):
            command = _flag(name)(command)
        return command

    return decorate


def load_settings(flags: Mapping[str, Any]) -> Settings:
    """A flag that was given wins over the environment."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value not in (None, ())})
    except ValidationError as error:
        faults = (f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
        raise ProbeboardError("; ".join(faults)) from None


def _flag(name: str) -> Callable[[_Command], _Command]:
    field, flag = Settings.model_fields[name], name.replace("_", "-")
    text = (field.description or "").replace("`", "")
    if field.annotation == bool | None:
        return click.option(f"--{flag}/--no-{flag}", default=None, help=text)
    if field.default_factory is None and field.default:
        text += f"  [default: {field.default}]"
    if get_origin(field.annotation) is Literal:
        return click.option(f"--{flag}", type=click.Choice(get_args(field.annotation)), help=text)
    repeats = get_origin(field.annotation) is list
    text += " May be repeated." if repeats else ""
    metavar = _METAVARS.get(name, name.rpartition("_")[2].upper())
    return click.option(f"--{flag}", metavar=metavar, multiple=repeats, help=text)
