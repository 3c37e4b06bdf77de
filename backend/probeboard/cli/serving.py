"""Starts the server."""

import logging
import socket
from collections.abc import Callable, Mapping
from typing import Any

import click
import uvicorn
from pydantic import ValidationError
from pydantic_settings import SettingsError

from probeboard.api.settings import Settings
from probeboard.core.errors import ProbeboardError
from probeboard.store import Store
from probeboard.web import create_app


def load_settings(flags: Mapping[str, Any]) -> Settings:
    """A flag that was given wins over the environment."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value not in (None, ())})
    except ValidationError as error:
        faults = (f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
        raise ProbeboardError("; ".join(faults)) from None
    except SettingsError as error:
        raise ProbeboardError(str(error)) from None


def run_server(settings: Settings, prepare: Callable[[Store], None] | None = None) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    with _bind(settings.host, settings.port) as listener:
        store = Store(settings.data, settings.database)
        if prepare:
            prepare(store)
        config = uvicorn.Config(create_app(settings, store), log_level="warning")
        listener.listen(config.backlog)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        click.echo(f"Probeboard is at http://{host}:{listener.getsockname()[1]}/ (Ctrl-C stops it)")
        uvicorn.Server(config).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(
        socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP
    )
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise ProbeboardError(
            f"cannot listen on {host}:{port} ({error.strerror}). Try --port."
        ) from None
    return listener
