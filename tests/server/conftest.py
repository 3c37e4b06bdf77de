"""Every test here that takes `server` or `new_database` runs on SQLite and on Postgres."""

import pytest

from tests.support.faults import Faults
from tests.support.postgres import running_postgres
from tests.support.server import running_server


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def new_database(request):
    """Gives the URL of an empty database, or None for the SQLite of a data folder."""
    if request.param == "sqlite":
        return lambda: None
    return request.getfixturevalue("postgres").new_database


@pytest.fixture(scope="session")
def lasting_server(new_database, faults, tmp_path_factory):
    with running_server(
        tmp_path_factory.mktemp("data"),
        *("--allow-folder", tmp_path_factory.getbasetemp(), "--workers", 2),
        database=new_database(),
        env=faults.environment,
    ) as running:
        yield running


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))
