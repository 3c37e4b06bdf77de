"""Connections and transactions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice, repeat
from typing import Any

import numpy as np
from sqlalchemy import Connection, Table, create_engine, event
from sqlalchemy.exc import ArgumentError

from probeboard.core.errors import ProbeboardError
from probeboard.trace.arrays import Array

_BATCH_ROWS = 50_000
_BUSY_SECONDS = 300  # a worker holds SQLite's one write lock while it stores a whole step


class Database:
    """Safe to share between threads. Any number of processes may open the same URL."""

    def __init__(self, url: str) -> None:
        self.url = url
        options = {"timeout": _BUSY_SECONDS} if url.startswith("sqlite") else {}
        try:
            self.engine = create_engine(url, connect_args=options, max_overflow=-1)
        except (ArgumentError, ImportError, TypeError) as error:
            raise ProbeboardError(f"The database URL cannot be used: {error}") from None
        if self.engine.dialect.name == "sqlite":
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that commits unless the block raises."""
        with self.engine.connect().execution_options(writes=True) as connection, connection.begin():
            yield connection


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # `_begin_sqlite` opens transactions instead of the driver
    for pragma in ("journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A reader that turns into a writer fails at once if it is behind; a declared writer waits.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


def insert_columns(
    connection: Connection, table: Table, owner: int, columns: Mapping[str, Array | list[Any]]
) -> None:
    """Fill a bulk table. Its first key is `owner`; its second counts up, unless it is given.

    NaN is stored as NULL, since databases disagree about it.
    """
    owner_key, index_key = (column.name for column in table.primary_key)
    count = len(next(iter(columns.values())))
    columns = {index_key: np.arange(count), **columns}
    names = [owner_key, *columns]
    for start in range(0, count, _BATCH_ROWS):
        batch = [_plain(column[start : start + _BATCH_ROWS]) for column in columns.values()]
        rows = list(zip(islice(repeat(owner), len(batch[0])), *batch, strict=True))
        if connection.dialect.name == "sqlite":  # five times faster than through dicts
            quoted, marks = ", ".join(f'"{name}"' for name in names), ", ".join("?" * len(names))
            connection.exec_driver_sql(
                f"INSERT INTO {table.name} ({quoted}) VALUES ({marks})", rows
            )
        else:
            connection.execute(table.insert(), [dict(zip(names, row, strict=True)) for row in rows])


def _plain(column: Array | list[Any]) -> list[Any]:
    if isinstance(column, list):
        return column
    if column.dtype.kind == "f":
        column = np.where(np.isnan(column), np.array(None), column)
    cells: list[Any] = column.tolist()
    return cells
