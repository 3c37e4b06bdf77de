"""Uploads a folder of append-only files while they are being written."""

from __future__ import annotations

import logging
import os
import threading
import time
from pathlib import Path

from probeboard.client.files import File
from probeboard.client.identity import Identity, identity_of, mark_folder
from probeboard.client.transport import ServerError, Transport
from probeboard.client.upload import upload
from probeboard.core.errors import InputError
from probeboard.core.paths import IDENTITY_FILE

_GATHER_SECONDS = 0.5  # quick steps share a request
_HEARTBEAT_SECONDS = 30.0
_MAX_PAUSE_SECONDS = 15.0
_REQUEST_SECONDS = 60.0
# How long `close` bears silence from a server that has been answering, and from any other.
_PATIENCE_SECONDS, _SHORT_PATIENCE_SECONDS = 10.0, 3.0
_MAX_WAITING_FILES = 200_000  # so that memory stays flat while the server is away
_REFUSALS = (401, 403, 410, 413, 422)  # sending the same again cannot help

_log = logging.getLogger("probeboard")


class LiveUpload:
    """Sends what is published to one growing run, from a background thread.

    Any number of processes may upload one folder, as long as each file has one writer and only
    ever grows. Trouble never reaches the caller. It is logged once, and `probeboard upload` of
    the folder completes the same run later.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        server: str,
        name: str | None = None,
        *,
        key: str | None = None,
        token: str | None = None,
    ) -> None:
        """Processes that share no folder join one run by giving one `key`, of 32 hex digits."""
        self._folder = Path(folder).absolute()
        self._transport = Transport(server, token, _REQUEST_SECONDS, retries=0)
        self._identity = Identity(key, name) if key else None
        self._waiting: dict[Path, int] = {}
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._run: int | None = None
        self._is_failing = self._has_warned = self._has_given_up = False
        try:
            mark_folder(self._folder, key, name)
        except OSError as error:
            self._give_up(error)
        self._thread = threading.Thread(target=self._work, name="probeboard-upload", daemon=True)
        self._thread.start()

    def publish(self, *paths: str | os.PathLike[str]) -> None:
        """Say that these files are whole up to their present size. They arrive together."""
        if self._has_given_up:
            return
        try:
            sizes = {path: path.stat().st_size for path in (Path(one).absolute() for one in paths)}
        except OSError as error:
            self._give_up(error)
            return
        with self._changed:
            self._waiting.update(sizes)
            self._changed.notify()
        if len(self._waiting) > _MAX_WAITING_FILES:
            self._give_up("too many files are waiting")

    def close(self) -> None:
        """Wait for the rest to be sent, but only while the server keeps answering."""
        began = time.monotonic()
        with self._changed:
            self._closing.set()
            self._changed.notify()
        while self._thread.is_alive() and not self._has_given_up:
            self._thread.join(0.05)
            answered = self._transport.answered_at
            is_healthy = answered and not self._is_failing
            patience = _PATIENCE_SECONDS if is_healthy else _SHORT_PATIENCE_SECONDS
            if time.monotonic() - max(began, answered) > patience:
                self._give_up(f"{self._transport.server}: the server does not answer")

    def _work(self) -> None:
        pause = _GATHER_SECONDS
        while not self._has_given_up:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._waiting or self._closing.is_set(), _HEARTBEAT_SECONDS
                )
                batch, is_last = dict(self._waiting), self._closing.is_set()
            self._is_failing = not self._attempt(batch, is_last)
            if is_last:
                return
            pause = min(2 * pause, _MAX_PAUSE_SECONDS) if self._is_failing else _GATHER_SECONDS
            self._closing.wait(pause)

    def _attempt(self, batch: dict[Path, int], is_last: bool) -> bool:
        try:
            if batch:
                self._send(batch, live=not is_last)
            elif self._run is not None:
                self._transport.request("PUT", f"/runs/{self._run}/live", {"live": not is_last})
        except Exception as error:  # noqa: BLE001  (nothing may disturb training)
            if isinstance(error, ServerError) and error.status in _REFUSALS:
                self._give_up(error)
            self._warn(error)
            return False
        with self._changed:
            self._waiting = {
                path: size for path, size in self._waiting.items() if batch.get(path) != size
            }
        return True

    def _send(self, batch: dict[Path, int], *, live: bool) -> None:
        identity = self._identity = self._identity or self._read_identity()
        files = [
            File(path, path.relative_to(self._folder).as_posix(), size)
            for path, size in batch.items()
        ]
        header = {**identity._asdict(), "label": self._folder.name or "dump", "run": self._run}
        header["project"] = os.environ.get("PROBEBOARD_PROJECT") or None
        self._run = upload(self._transport, header, files, live=live)["id"]

    def _read_identity(self) -> Identity:
        for pause in (0, _GATHER_SECONDS):  # the process that writes it may be a moment behind
            time.sleep(pause)
            if identity := identity_of(self._folder):
                return identity
        raise InputError(self._folder / IDENTITY_FILE, "it cannot be read")

    def _give_up(self, cause: object) -> None:
        self._has_given_up = True
        self._waiting = {}
        self._warn(cause)

    def _warn(self, cause: object) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "The live upload is held up: %s. Training goes on. To complete the run later: "
                "probeboard upload %s --server %s",
                str(cause).rstrip("."),
                self._folder,
                self._transport.server,
            )
