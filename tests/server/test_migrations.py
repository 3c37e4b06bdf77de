import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from probeboard.core.errors import ProbeboardError
from probeboard.store import Store
from probeboard.store.schema import metadata


def test_the_migrations_build_the_schema(tmp_path):
    with Store(tmp_path).database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_newer_database_is_refused(tmp_path):
    with Store(tmp_path).database.writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(ProbeboardError, match="newer Probeboard"):
        Store(tmp_path)
