"""Runs whose files are in the data folder, but which the database does not know.

That happens when a server starts on an older copy of its database. They were acknowledged once,
so they stay until someone imports them again or deletes them.
"""

import shutil
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from probeboard.store import durable, jobs, runs
from probeboard.store.errors import NotFoundError
from probeboard.store.files import RECOVERED_MARK, Arrival, noted_size
from probeboard.store.store import Store


@dataclass(frozen=True)
class SetAside:
    id: str
    name: str
    project: str
    disk_bytes: int
    set_aside_at: datetime


def listing(store: Store) -> list[SetAside]:
    return [_view(place) for place in sorted(store.files.aside.iterdir()) if place.is_dir()]


def import_again(store: Store, name: str) -> int:
    """As a new run. Its notes and analyses were in the database, and do not come back."""
    with store.database.writing(alone=True) as connection:
        place = _place(store, name)
        arrival = Arrival.of(place)
        is_taken = arrival.upload and runs.of_upload(connection, arrival.upload) is not None
        upload = None if is_taken else arrival.upload
        run = runs.create(connection, arrival.name, arrival.label, None, upload, arrival.project)
        store.files.vacate(run)
        (place / RECOVERED_MARK).touch()
        place = place.rename(store.files.folder_of(run))
        durable.sync(place, place.parent)
        if store.files.growing(run).is_dir():
            jobs.grow(connection, runs.job_of(connection, run), live=False)
    return run


def delete(store: Store, name: str) -> None:
    shutil.rmtree(_place(store, name))


def _place(store: Store, name: str) -> Path:
    if name not in {place.name for place in store.files.aside.iterdir()}:
        raise NotFoundError(f"Nothing is set aside as {name}.")
    return store.files.aside / name


def _view(place: Path) -> SetAside:
    arrival, at = Arrival.of(place), datetime.fromtimestamp(place.stat().st_mtime, timezone.utc)
    project = arrival.project or runs.DEFAULT_PROJECT
    return SetAside(place.name, arrival.name, project, noted_size(place), at)
