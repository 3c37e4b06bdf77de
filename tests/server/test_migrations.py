import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import MetaData, text
from sqlalchemy.schema import CreateIndex, CreateTable

from probeboard import migrations
from probeboard.core.errors import ProbeboardError
from probeboard.store import Store
from probeboard.store.backup import copy_tables
from probeboard.store.database import Database
from probeboard.store.schema import metadata
from tests.support.frozen import REVISIONS, assert_still_answers, thaw
from tests.support.server import running_server


def test_the_migrations_build_the_schema(tmp_path, new_database):
    with Database(new_database() or f"sqlite:///{tmp_path}/migrated.db").writing() as migrated:
        migrations.upgrade(migrated)
        assert compare_metadata(MigrationContext.configure(migrated), metadata) == []
        expected = described(migrated)
    with Store(tmp_path, new_database()).database.reading() as new:
        assert described(new) == expected


def described(connection):
    tables = MetaData()
    tables.reflect(connection, only=lambda name, _: name != "alembic_version")
    parts = {
        line.strip(", ")
        for table in tables.sorted_tables
        for statement in (CreateTable(table), *map(CreateIndex, table.indexes))
        for line in (
            f"{table.name} {one}" for one in str(statement.compile(connection)).split("\n")
        )
    }
    return parts, MigrationContext.configure(connection).get_current_revision()


def test_a_newer_database_is_refused(tmp_path, new_database):
    url = new_database()
    with Store(tmp_path, url).database.writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(ProbeboardError, match="newer Probeboard"):
        Store(tmp_path, url)


@pytest.mark.parametrize("revision", REVISIONS)
def test_what_each_format_version_stored_opens_whole(revision, new_database, tmp_path):
    data, answers = thaw(revision, tmp_path)
    if url := new_database():
        with (
            Database(f"sqlite:///{data}/probeboard.db").reading() as stored,
            Database(url).writing() as postgres,
        ):
            migrations.upgrade(postgres, revision)
            copy_tables(stored, postgres)
    with running_server(data, "--workers", 1, database=url) as server:
        assert_still_answers(server.http, answers)
        for run in server.client.runs():  # the files themselves must read as they did
            server.client.export_run(run, tmp_path / f"{run['id']}.tar")
            again = server.client.upload(tmp_path / f"{run['id']}.tar")
            slots = "/api/v1/runs/{id}/slots?limit=2000"
            assert_still_answers(server.http, {slots.format(**again): answers[slots.format(**run)]})
            assert again["values"] == run["values"]
