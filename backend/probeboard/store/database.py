"""Connections and transactions, which behave alike on SQLite and Postgres."""

import sqlite3
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np
from sqlalchemy import URL, Connection, Insert, Table, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from probeboard.core.errors import ProbeboardError
from probeboard.store.errors import NoRoomError, UnavailableError
from probeboard.trace.arrays import Array, objects

BATCH_ROWS = 50_000

_OLDEST_SQLITE = (3, 9)  # the oldest that was tried
_SQLITE_VARIABLES = 999  # in one statement; the least that any build allows
_SQLITE_PRAGMAS = (
    "page_size = 16384",
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    "secure_delete = OFF",  # some builds log each freed page, which a full disk has no room for
)
_BUSY_SECONDS = 300  # a worker holds SQLite's one write lock while it stores a whole step
_KEPT_CONNECTIONS = 16
_WRITERS_LOCK = 0x50524F42  # any number, as long as every process uses the same one
_POSTGRES_FULL = "53100"
# Classes of SQLSTATE: connection, rolled back, out of resources, shut down.
_POSTGRES_OUTAGES = ("08", "40", "53", "57")
_SQLITE_FULL = "database or disk is full"
_SQLITE_OUTAGES = ("database is locked", "disk I/O error", "unable to open database file")


class Database:
    """Safe to share between threads. Any number of processes may open the same URL.

    A transaction raises UnavailableError where trying again later may help.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        try:
            address = _with_driver(make_url(url))
            self.is_sqlite = address.get_backend_name() == "sqlite"
            self.engine = create_engine(
                address,
                connect_args={"timeout": _BUSY_SECONDS} if self.is_sqlite else {},
                pool_size=_KEPT_CONNECTIONS,
                max_overflow=-1,
                pool_pre_ping=not self.is_sqlite,
            )
        except (ArgumentError, TypeError, ValueError) as error:
            raise ProbeboardError(f"The database URL cannot be used: {error}") from None
        except ImportError:
            raise ProbeboardError("Postgres needs: pip install 'probeboard[postgres]'") from None
        weakref.finalize(self, self.engine.dispose)  # which folds SQLite's log into its one file
        if self.is_sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Sees the database as it was at the first query."""
        with _naming_outages(), self.engine.connect() as connection:
            if not self.is_sqlite:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self, *, alone: bool = False) -> Iterator[Connection]:
        """A transaction that commits unless the block raises.

        With `alone`, no other is under way, as is always so in SQLite. Deleting needs that.
        """
        with (
            _naming_outages(),
            self.engine.connect().execution_options(writes=True) as connection,
            connection.begin(),
        ):
            if not self.is_sqlite:
                lock = func.pg_advisory_xact_lock if alone else func.pg_advisory_xact_lock_shared
                connection.execute(select(lock(_WRITERS_LOCK)))
            yield connection


def _with_driver(address: URL) -> URL:
    if address.drivername == "sqlite":
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise ProbeboardError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and Probeboard needs 3.9 or "
                "later. Use a Python from conda or uv, which brings its own, or give --database "
                "a postgresql:// URL."
            )
        return address
    if address.get_backend_name() not in ("postgres", "postgresql"):
        raise ValueError("it must begin with postgresql:// or sqlite://")
    query = {"connect_timeout": "10", **address.query}
    return address.set(drivername="postgresql+psycopg", query=query)


@contextmanager
def _naming_outages() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error.orig if isinstance(error, DBAPIError) else error  # COPY's is not wrapped
        message = str(cause).partition("\n")[0]
        driver, state = type(cause).__module__.partition(".")[0], getattr(cause, "sqlstate", None)
        if state == _POSTGRES_FULL or (driver, message) == ("sqlite3", _SQLITE_FULL):
            raise NoRoomError("The database's disk is full.") from error
        is_disconnected = (driver, type(cause).__name__) == ("psycopg", "OperationalError")
        if (state.startswith(_POSTGRES_OUTAGES) if state else is_disconnected) or (
            driver == "sqlite3" and message in _SQLITE_OUTAGES
        ):
            raise UnavailableError(f"The database does not answer ({message}).") from error
        raise


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # `_begin_sqlite` opens transactions instead of the driver
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A reader that turns into a writer fails at once if it is behind; a declared writer waits.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


def insert_row(connection: Connection, new: Insert) -> int:
    """The new row's id. RETURNING is avoided everywhere, as SQLite before 3.35 lacks it."""
    key: Any = connection.execute(new).inserted_primary_key
    return int(key[0])


def insert_columns(
    connection: Connection, table: Table, owner: int, columns: Mapping[str, Array | list[Any]]
) -> None:
    """Fill a table whose first key is `owner`, and whose second counts up."""
    owner_key, index_key = (column.name for column in table.primary_key)
    count = len(next(iter(columns.values())))
    columns = {owner_key: np.broadcast_to(owner, count), index_key: np.arange(count), **columns}
    for start in range(0, count, BATCH_ROWS):
        cells = np.empty((min(BATCH_ROWS, count - start), len(columns)), object)
        for place, column in enumerate(columns.values()):
            batch = column[start : start + BATCH_ROWS]
            cells[:, place] = objects(batch) if isinstance(batch, list) else batch
        insert_cells(connection, table.name, list(columns), cells.ravel().tolist())


def insert_cells(connection: Connection, table: str, names: list[str], cells: list[Any]) -> None:
    """Rows, one after another, by the driver's quickest way: ten times quicker than dicts."""
    target, width = f'"{table}" (' + ", ".join(f'"{name}"' for name in names) + ")", len(names)
    if connection.dialect.name == "sqlite":
        row = f"({', '.join('?' * width)})"
        for size, statements in groupby(_in_pieces(cells, _SQLITE_VARIABLES // width * width), len):
            rows = ", ".join([row] * (size // width))
            connection.exec_driver_sql(f"INSERT INTO {target} VALUES {rows}", list(statements))
        return
    driver: Any = connection.connection.driver_connection
    with driver.cursor() as cursor, cursor.copy(f"COPY {target} FROM STDIN") as copy:
        for piece in _in_pieces(cells, width):
            copy.write_row(piece)


def _in_pieces(cells: list[Any], size: int) -> Iterator[tuple[Any, ...]]:
    return (tuple(cells[start : start + size]) for start in range(0, len(cells), size))
