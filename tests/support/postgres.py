"""A real Postgres of the tests' own, on loopback."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support.programs import find_program
from tests.support.server import free_port, wait_for

USER = "probeboard"
# Postgres refuses to run as root.
_ACCOUNT = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}


class Postgres:
    def __init__(self, folder):
        debian = [*map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
        initdb = find_program("initdb", path=os.pathsep.join([*debian, os.environ["PATH"]]))
        self._programs, self._folder = Path(initdb).resolve().parent, folder
        self.port, self.password = free_port(), secrets.token_hex()
        (folder / "password").write_text(self.password)
        options = "-D data -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync -U"
        assert self._launch("initdb", *options.split(), USER).wait() == 0, self._log()

    def start(self):
        options = f"-D data -h 127.0.0.1 -p {self.port} -k . -c fsync=off"
        self._process = self._launch("postgres", *options.split())
        wait_for(self._answers)

    def crash(self):
        """Stops it with no checkpoint, so that its next start has to recover."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self, name=None):
        name = name or f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _launch(self, program, *arguments):
        with (self._folder / "log").open("a") as log:
            command = [self._programs / program, *arguments]
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=self._folder, **_ACCOUNT)

    def _answers(self):
        assert self._process.poll() is None, self._log()
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True

    def _log(self):
        return (self._folder / "log").read_text()


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory(prefix="probeboard-postgres-") as folder:
        if _ACCOUNT:
            shutil.chown(folder, _ACCOUNT["user"])
        postgres = Postgres(Path(folder))
        postgres.start()
        try:
            yield postgres
        finally:
            postgres.crash()
