from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from probeboard.client.files import examples, gather
from probeboard.client.transport import Transport
from probeboard.client.upload import upload
from probeboard.core.errors import ProbeboardError

Json = dict[str, Any]

_ACTIVE = ("queued", "running")
_log = logging.getLogger("probeboard")


class JobError(ProbeboardError):
    """An import or an analysis failed, or was cancelled."""


class Client:
    """A Probeboard server. Runs and analyses are the API's own JSON objects.

    Where a method wants a run, give the object or its id. Methods that start a job wait for it
    unless told not to, and raise `JobError` if it does not end well.
    """

    def __init__(
        self, server: str, token: str | None = None, *, timeout: float = 120, retries: int = 5
    ) -> None:
        self._transport = Transport(server, token, timeout, retries)

    def upload(
        self,
        path: str | os.PathLike[str],
        name: str | None = None,
        *,
        project: str | None = None,
        tensors: bool = True,
        wait: bool = True,
        progress: Callable[[int, int], None] | None = None,
        notify: Callable[[str], None] = _log.warning,
    ) -> Json:
        """Upload a dump, or finish an upload of it, live or not, that was cut short.

        `progress` is called with the bytes that the server has and the bytes in all. `notify` is
        told what was left out, and of a run that already held these files.
        """
        header, files, left_out = gather(Path(path), name, tensors)
        if left_out:
            notify(f"Left out, as no part of the dump: {examples(left_out)}.")
        run = upload(self._transport, {**header, "project": project}, files, progress)
        is_duplicate, mended = run.pop("duplicate", False), run.pop("mended", [])
        if is_duplicate:
            notify(f"These files are already run {run['id']}: {run['name']}.")
        if mended:
            notify(f"Run {run['id']} had damaged files, which are now whole: {examples(mended)}.")
        given = {"name": name, "project": project}
        changes = {field: value for field, value in given.items() if value and value != run[field]}
        if changes and "key" in header:  # the live upload made the run, with a name of its own
            run = self._transport.request("PATCH", f"/runs/{run['id']}", changes)
        return self._follow("runs", run, wait)

    def register(self, path: str, name: str | None = None, *, wait: bool = True) -> Json:
        """Import a dump that lies on the server, in a folder that its operator allowed."""
        run = self._transport.request("POST", "/runs/in-place", {"path": str(path), "name": name})
        return self._follow("runs", run, wait)

    def runs(self) -> list[Json]:
        return list(self.items("/runs"))

    def run(self, run: Json | int) -> Json:
        return self.get(f"/runs/{_id(run)}")

    def rename_run(self, run: Json | int, name: str) -> Json:
        return dict(self._transport.request("PATCH", f"/runs/{_id(run)}", {"name": name}))

    def delete_run(self, run: Json | int) -> None:
        """Delete a run, and every analysis of it."""
        self._transport.request("DELETE", f"/runs/{_id(run)}")

    def export_run(self, run: Json | int, path: str | os.PathLike[str]) -> None:
        """Save a run's files as a tar archive, which `upload` takes."""
        self._transport.download(f"/runs/{_id(run)}/export.tar", Path(path))

    def compare(self, target: Json | int, golden: Json | int, *, wait: bool = True) -> Json:
        """The comparison. Its verdict and suspects are under `result`."""
        return self._start("comparisons", {"target": _id(target), "golden": _id(golden)}, wait)

    def overflow(self, run: Json | int, *, wait: bool = True) -> Json:
        """The overflow analysis. Its verdict and suspects are under `result`."""
        return self._start("overflow-analyses", {"run": _id(run)}, wait)

    def judged(self, run: Json | int) -> Json:
        """The run, once its checks and its comparison with its project's golden run are done.

        The first of its `answers` has its verdict.
        """
        began = time.monotonic()
        run = self._transport.request("POST", f"/runs/{_id(run)}/checks", repeatable=True)
        while run["live"] or any(one["status"] in _ACTIVE for one in (run, *run["answers"])):
            _pause(began)
            run = self.run(run)
        projects = {one["name"]: one for one in self.get("/projects")["items"]}
        golden = projects[run["project"]]["golden"]
        if golden not in (None, run["id"], *(one["golden"] for one in run["answers"])):
            self.compare(run, golden)  # which says why, if the two cannot be compared
            run = self.run(run)
        for job in (run, *run["answers"]):
            if job["status"] in ("failed", "cancelled"):
                raise JobError(job["error"] or f"runs/{run['id']} was cancelled")
        return run

    def get(self, path: str, **query: object) -> Json:
        """Any route below `/api/v1`."""
        return dict(self._transport.request("GET", path, query=query))

    def items(self, path: str, **query: object) -> Iterator[Json]:
        """Every item of a paged route below `/api/v1`."""
        cursor = None
        while True:
            page = self.get(path, **query, cursor=cursor)
            yield from page["items"]
            if not (cursor := page["next_cursor"]):
                return

    def _start(self, collection: str, request: Json, wait: bool) -> Json:
        return self._follow(
            collection, self._transport.request("POST", f"/{collection}", request), wait
        )

    def _follow(self, collection: str, subject: Json, wait: bool) -> Json:
        began = time.monotonic()
        while wait and subject["status"] in _ACTIVE and not subject.get("live"):
            _pause(began)
            subject = self.get(f"/{collection}/{subject['id']}")
        if subject["status"] in ("failed", "cancelled"):
            raise JobError(subject["error"] or f"{collection}/{subject['id']} was cancelled")
        return subject


def _pause(began: float) -> None:
    time.sleep(min(0.02 + (time.monotonic() - began) / 20, 1.0))


def _id(subject: Json | int) -> int:
    return int(subject["id"] if isinstance(subject, dict) else subject)
