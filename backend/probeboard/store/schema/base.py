"""The kinds of table and column that the schema is made of."""

from typing import Any

from sqlalchemy import (
    Column,
    Integer,
    MetaData,
    Table,
)
from sqlalchemy.schema import SchemaItem

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def entity(name: str, *items: SchemaItem) -> Table:
    """Ids are never reused, so an old link cannot come to mean something else."""
    identity = Column("id", Integer, primary_key=True)
    return Table(name, metadata, identity, *items, sqlite_autoincrement=True)


def bulk(name: str, owner: str, index: str, *items: SchemaItem) -> Table:
    keys = (Column(key, Integer, primary_key=True, autoincrement=False) for key in (owner, index))
    return Table(name, metadata, *keys, *items, sqlite_with_rowid=False)


def required(name: str, kind: Any, *items: SchemaItem, **options: Any) -> Column[Any]:
    return Column(name, kind, *items, nullable=False, **options)
