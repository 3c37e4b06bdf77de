"""Drafts the migration from the last one to the current schema: `new_migration.py "Add tags"`."""

import sys

from alembic import command
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine

from probeboard import migrations
from probeboard.store.schema import metadata

with create_engine("sqlite://").begin() as connection:
    migrations.upgrade(connection)
    config = migrations.configure(connection, metadata)
    last = ScriptDirectory.from_config(config).get_current_head()
    command.revision(config, sys.argv[1], autogenerate=True, rev_id=f"{int(last or 0) + 1:04}")
