"""A backup is a data folder with its SQLite database, whichever database it was taken from."""

import shutil
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import JSON, Connection, MetaData, Table, Text, cast, func, select

from probeboard.core.errors import InputError, ProbeboardError
from probeboard.store import schema
from probeboard.store.database import BATCH_ROWS, insert_cells
from probeboard.store.files import BACKUP_LOCK, DataFolder
from probeboard.store.store import DATABASE_FILE, Store, installation_of

_SMALLER_BATCHES = {"blocks": 4, "call_chunks": 500, "slot_chunks": 500}  # of large rows


def back_up(store: Store, destination: Path) -> None:
    """The server may be running. The backup takes its name only once it is whole."""
    if destination.exists():
        raise InputError(destination, "it already exists")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        drafting = TemporaryDirectory(prefix=f".{destination.name}.", dir=destination.parent)
    except OSError as error:
        raise InputError(destination, f"it cannot be written ({error.strerror})") from None
    with drafting as folder:
        backup = Store(Path(folder, "partial"))
        with store.files.lock(BACKUP_LOCK):
            _copy(store, store.files.root, backup)
        backup.database.engine.dispose()
        backup.files.root.rename(destination)


def restore(source: Path, store: Store) -> None:
    """Into a store that has no runs. Its tokens give way to the backup's."""
    if not (source / DATABASE_FILE).is_file():
        raise InputError(source, f"it is not a backup, as it has no {DATABASE_FILE}")
    with store.files.scratch() as folder:  # opening migrates it, and the backup must stay as it is
        for file in source.glob(f"{DATABASE_FILE}*"):
            shutil.copyfile(file, folder / file.name)
        _copy(Store(folder), source, store)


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


def _copy(source: Store, root: Path, destination: Store) -> None:
    with source.database.reading() as theirs, destination.database.writing(alone=True) as ours:
        if ours.scalar(select(func.count()).select_from(schema.runs)):
            raise ProbeboardError("A backup can be restored only where there are no runs.")
        copy_tables(theirs, ours)
        for run in theirs.scalars(select(schema.runs.c.id)).all():
            with source.files.lock_run(run):
                _copy_files(root, run, destination.files)
        installation = installation_of(ours)
    destination.files.pair_with(installation, forced=True)


def _copy_files(root: Path, run: int, destination: DataFolder) -> None:
    place = destination.folder_of(run)
    folder = root / place.relative_to(destination.root)
    shutil.rmtree(place, ignore_errors=True)
    if folder.is_dir():  # a run that was imported in place has none
        shutil.copytree(folder, place)


def _continue_ids(connection: Connection, table: Table) -> None:
    """SQLite does this itself."""
    if connection.dialect.name == "postgresql" and table.autoincrement_column is not None:
        sequence = func.pg_get_serial_sequence(table.name, "id")
        connection.execute(select(func.setval(sequence, func.max(table.c.id))))
