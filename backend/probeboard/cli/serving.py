"""Starts the server."""

import signal
import socket
import sys
from collections.abc import Callable
from importlib.util import find_spec

import click

from probeboard.api.settings import Settings
from probeboard.cli.logs import configure_logs
from probeboard.core.errors import ProbeboardError
from probeboard.jobs.cluster import NEEDS_DASK
from probeboard.jobs.workers import Workers
from probeboard.store import Store, tokens
from probeboard.trace.garbage import kept_for_good

_FIRST_TOKEN = "first"
_DRAIN_SECONDS = 20  # for requests under way, once the server is told to stop


def run_server(settings: Settings, prepare: Callable[[Store], None] | None = None) -> None:
    _check(settings)
    configure_logs(settings.log_level, settings.log_format)
    workers = Workers.of(settings.workers, settings.scheduler)
    try:
        if not settings.scheduler:
            workers.start()
        _serve(settings, workers, prepare)
    finally:
        workers.stop()


def _serve(settings: Settings, workers: Workers, prepare: Callable[[Store], None] | None) -> None:
    with kept_for_good():  # only now, since workers need none of it
        import uvicorn

        from probeboard.web.app import create_app

    with _bind(settings.host, settings.port) as listener:
        store = Store(settings.data, settings.database, settings.quota)
        if prepare:
            prepare(store)
        config = uvicorn.Config(
            create_app(settings, store, workers),
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        listener.listen(config.backlog)
        first_token = _first_token(store) if settings.needs_tokens else None
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        address = f"http://{host}:{listener.getsockname()[1]}{settings.root_path}/"
        click.echo(f"Probeboard is at {address} (Ctrl-C stops it)")
        if first_token:
            click.echo(f"Sign in with this admin token, which is shown only now: {first_token}")
        # Uvicorn raises the signal again once it has shut down.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        uvicorn.Server(config).run([listener])


def _check(settings: Settings) -> None:
    if settings.needs_tokens and settings.require_tokens is False:
        raise ProbeboardError(f"{settings.host} is not loopback, so tokens cannot be turned off.")
    if settings.scheduler and not find_spec("distributed"):
        raise ProbeboardError(NEEDS_DASK)


def _first_token(store: Store) -> str | None:
    with store.database.writing(alone=True) as connection:
        if tokens.every(connection):
            return None
        return tokens.create(connection, _FIRST_TOKEN, tokens.Scope.ADMIN)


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
