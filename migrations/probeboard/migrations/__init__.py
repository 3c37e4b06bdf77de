"""The database's migrations. CONTRIBUTING.md says how to add one.

Alembic takes a sixth of the server's start-up to import, so only an outdated database loads it.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Column, Connection, MetaData, String, Table, insert, inspect, select

from probeboard.core.errors import ProbeboardError

if TYPE_CHECKING:
    from alembic.config import Config

_FOLDER = Path(__file__).parent
_VERSION = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


def configure(connection: Connection, metadata: MetaData | None = None) -> "Config":
    """`metadata` is needed only to draft a new migration."""
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "metadata": metadata})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    return config


def revisions() -> list[str]:
    """Oldest first."""
    return sorted(path.name[:4] for path in _FOLDER.glob("versions/[0-9][0-9][0-9][0-9]_*.py"))


def bring_up_to_date(connection: Connection, schema: MetaData) -> None:
    """A new database is made straight from `schema`, which a test holds equal to the migrations."""
    known = revisions()
    if not inspect(connection).has_table(_VERSION.name):
        schema.create_all(connection, checkfirst=False)
        _VERSION.create(connection)
        connection.execute(insert(_VERSION).values(version_num=known[-1]))
        return
    current = connection.scalar(select(_VERSION))
    if current not in known:
        raise ProbeboardError(
            f"The database was written by a newer Probeboard (revision {current}). "
            "Upgrade Probeboard to open it."
        )
    if current != known[-1]:
        upgrade(connection)


def upgrade(connection: Connection, revision: str = "head") -> None:
    from alembic import command

    command.upgrade(configure(connection), revision)
