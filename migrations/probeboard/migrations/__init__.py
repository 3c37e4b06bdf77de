"""The database's migrations. CONTRIBUTING.md says how to add one."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, MetaData

from probeboard.core.errors import ProbeboardError


def configure(connection: Connection, metadata: MetaData | None = None) -> Config:
    """`metadata` is needed only to draft a new migration."""
    config = Config(attributes={"connection": connection, "metadata": metadata})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def revisions() -> list[str]:
    """Oldest first."""
    return sorted(one.revision for one in ScriptDirectory(Path(__file__).parent).walk_revisions())


def upgrade(connection: Connection, revision: str = "head") -> None:
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in revisions():
        raise ProbeboardError(
            f"The database was written by a newer Probeboard (revision {current}). "
            "Upgrade Probeboard to open it."
        )
    command.upgrade(configure(connection), revision)
