from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.corpus import Corpus
from tests.support.server import running_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """`corpus("pt26-md5")` is that case's folder. Tests share it, so they must not change it."""
    return Corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def lasting_server(tmp_path_factory):
    allowed = tmp_path_factory.getbasetemp()
    with running_server(tmp_path_factory.mktemp("data"), "--allow-folder", allowed) as running:
        yield running


@pytest.fixture(scope="module")
def server(lasting_server):
    """A real `probeboard serve`, shared by the tests that need no store of their own.

    Each file finds it empty, since which files ran before differs from run to run.
    """
    yield lasting_server
    for run in lasting_server.client.runs():
        lasting_server.client.delete_run(run)


@pytest.fixture
def own_server():
    """Starts a server for one test."""
    with ExitStack() as servers:
        yield lambda *flags, **options: servers.enter_context(running_server(*flags, **options))
