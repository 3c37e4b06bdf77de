"""Every test here that takes `server` or `new_database` runs on SQLite and on Postgres."""

from contextlib import ExitStack

import pytest

from tests.support.faults import Faults
from tests.support.postgres import running_postgres
from tests.support.server import running_server


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def database_kind(request):
    return request.param


@pytest.fixture(scope="module")
def new_database(request, database_kind):
    """Gives the URL of an empty database, or None for the SQLite of a data folder."""
    if database_kind == "sqlite":
        return lambda: None
    return request.getfixturevalue("postgres").new_database


@pytest.fixture(scope="session")
def lasting_servers():
    """By database. pytest would stop a parametrised one each time the other has its turn."""
    with ExitStack() as stack:
        yield {}, stack


@pytest.fixture(scope="module")
def lasting_server(lasting_servers, database_kind, new_database, faults, tmp_path_factory):
    servers, stack = lasting_servers
    if database_kind not in servers:
        started = running_server(
            tmp_path_factory.mktemp("data"),
            *("--allow-folder", tmp_path_factory.getbasetemp(), "--workers", 2),
            database=new_database(),
            env=faults.environment,
        )
        servers[database_kind] = stack.enter_context(started)
    return servers[database_kind]


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    return Faults(tmp_path_factory.mktemp("faults"))
