"""A backup is a data folder with its SQLite database, whichever database it was taken from.

It lists the SHA-256 of its files as `sha256sum` does, and is held to them before it is restored.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from sqlalchemy import JSON, Connection, MetaData, Table, Text, cast, func, select

from probeboard.client.files import examples
from probeboard.core.errors import InputError, ProbeboardError
from probeboard.core.packs import SHA256, read_span, sha256_stamp
from probeboard.core.paths import files_below
from probeboard.store import durable, runs, schema
from probeboard.store.database import BATCH_ROWS, insert_cells
from probeboard.store.files import (
    BACKUP_LOCK,
    DELETED_MARK,
    DUMP_FOLDERS,
    DataFolder,
    noted_size,
    size_of,
)
from probeboard.store.store import CHECKSUMS_FILE, DATABASE_FILE, Store, installation_of
from probeboard.store.uploads import size_if_any

_SMALLER_BATCHES = {"blocks": 4, "call_chunks": 500, "slot_chunks": 500}  # of large rows


class Copied(NamedTuple):
    runs: int
    file_bytes: int


def back_up(store: Store, destination: Path) -> Copied:
    """The server may be running. The backup takes its name only once it is whole."""
    if destination.exists():
        raise InputError(destination, "it already exists")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        drafting = TemporaryDirectory(prefix=f".{destination.name}.", dir=destination.parent)
    except OSError as error:
        raise InputError(destination, f"it cannot be written ({error.strerror})") from None
    with drafting as folder, _naming_failures(destination):
        backup = Store(Path(folder, "partial"))
        with store.files.lock(BACKUP_LOCK):
            copied = _copy(store, store.files.root, backup)
        if not copied.runs:
            raise InputError(store.files.root, "it has no runs. Is it the right one, and mounted?")
        for place in store.files.aside.iterdir():
            shutil.copytree(place, backup.files.aside / place.name)
        backup.database.engine.dispose()
        _write_checksums(backup.files)
        durable.sync_tree(backup.files.root)
        backup.files.root.rename(destination)
        durable.sync(destination.parent)
    return copied


def restore(source: Path, store: Store) -> Copied:
    """Into a store that has no runs. Its tokens give way to the backup's."""
    if not size_if_any(source / DATABASE_FILE):
        raise InputError(source, f"it is not a backup, as it has no {DATABASE_FILE}")
    with store.files.scratch() as folder, _naming_failures(store.files.root):
        _verify_checksums(source)
        # Opening migrates the database, and the backup must stay as it is.
        for file in source.glob(f"{DATABASE_FILE}*"):
            shutil.copyfile(file, folder / file.name)
        copied = _copy(Store(folder), source, store)
        for place in source.glob(f"{store.files.aside.name}/*"):
            shutil.copytree(place, store.files.aside / place.name, dirs_exist_ok=True)
    return copied


def copy_tables(source: Connection, destination: Connection) -> None:
    """Replace every row. Both databases must be at one revision, which need not be the last."""
    found = MetaData()
    found.reflect(destination, only=lambda name, _: name != "alembic_version")
    for table in reversed(found.sorted_tables):
        destination.execute(table.delete())
    for table in found.sorted_tables:
        columns = [cast(one, Text) if isinstance(one.type, JSON) else one for one in table.c]
        query = select(*columns).order_by(*table.primary_key)
        batch = _SMALLER_BATCHES.get(table.name, BATCH_ROWS)
        for rows in source.execute(query.execution_options(yield_per=batch)).partitions():
            insert_cells(destination, table.name, table.c.keys(), [*chain.from_iterable(rows)])
        _continue_ids(destination, table)


def _copy(source: Store, root: Path, destination: Store) -> Copied:
    """`root` holds the files of the source's runs."""
    with source.database.reading() as theirs, destination.database.writing(alone=True) as ours:
        if ours.scalar(select(func.count()).select_from(schema.runs)):
            raise ProbeboardError("A backup can be restored only where there are no runs.")
        folders = {run: root / "runs" / str(run) for run in sorted(runs.with_files(theirs))}
        if lacking := [run for run in folders if not _is_whole(source, run, folders[run])]:
            named = [f"{run} ({runs.get(theirs, run).name})" for run in lacking]
            raise InputError(
                root,
                f"files of these runs are missing or cut off: {examples(named)}. If it is the "
                "right folder, and mounted, serve it and upload them again or delete them",
            )
        copy_tables(theirs, ours)
        for run, folder in folders.items():
            destination.files.vacate(run)
            place = destination.files.folder_of(run)
            with source.files.lock_run(run):
                shutil.copytree(folder, place)
            (place / DELETED_MARK).unlink(missing_ok=True)  # it was deleted during the backup
            durable.sync_tree(place)
            durable.sync(place.parent)
        installation = installation_of(ours)
        count = ours.execute(select(func.count()).select_from(schema.runs)).scalar_one()
    destination.files.pair_with(installation, forced=True)
    return Copied(count, sum(map(destination.files.size, folders)))


def _is_whole(store: Store, run: int, folder: Path) -> bool:
    with store.files.lock_run(run):
        held = sum(size_of(folder / name) for name in DUMP_FOLDERS)
        return held >= max(noted_size(folder), 1)


def _write_checksums(backup: DataFolder) -> None:
    folders = (backup.root / "runs", backup.aside)
    files = [backup.root / DATABASE_FILE, *chain.from_iterable(map(files_below, folders))]
    files = [file for file in files if "\n" not in str(file)]  # a line could not name these
    lines = [
        os.fsencode(f"{digest}  {file.relative_to(backup.root).as_posix()}\n")
        for file, digest in zip(files, durable.map_files(_digest, files), strict=True)
    ]
    (backup.root / CHECKSUMS_FILE).write_bytes(b"".join(lines))


def _verify_checksums(backup: Path) -> None:
    """A backup that has been served has none, and is held only to the sizes of its runs."""
    listed = backup / CHECKSUMS_FILE
    lines = listed.read_bytes().split(b"\n") if listed.exists() else []
    digests = {
        name: digest
        for digest, _, name in (os.fsdecode(one).partition("  ") for one in lines if one)
    }
    found = durable.map_files(_digest, (backup / name for name in digests))
    if bad := [
        name for name, digest in zip(digests, found, strict=True) if digest != digests[name]
    ]:
        raise InputError(backup, f"these of its files are missing or damaged: {examples(bad)}")


def _digest(file: Path) -> str | None:
    size = size_if_any(file)
    return None if size is None else sha256_stamp(read_span(file, 0, size)).removeprefix(SHA256)


@contextmanager
def _naming_failures(destination: Path) -> Iterator[None]:
    try:
        yield
    except shutil.Error as error:  # it lists each file's source, destination and cause
        raise InputError(destination, f"the copy failed ({error.args[0][0][2]})") from None
    except OSError as error:
        raise InputError(destination, f"the copy failed ({error})") from None


def _continue_ids(connection: Connection, table: Table) -> None:
    """SQLite does this itself."""
    if connection.dialect.name == "postgresql" and table.autoincrement_column is not None:
        sequence = func.pg_get_serial_sequence(table.name, "id")
        connection.execute(select(func.setval(sequence, func.max(table.c.id))))
