import gc
import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.corpus import Corpus
from tests.support.server import running_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# The models are tiny and every core runs tests, so threads would only spin, ten times as long.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker runs a whole file, and all the files that share the trainings of many ranks."""
    for item in items:
        is_shared = item.path.parent.name == "parallel"
        group = "parallel" if is_shared else f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    gc.freeze()  # or each full pass of the collector would search three imported frameworks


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
