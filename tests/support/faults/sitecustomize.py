"""Python runs this at start-up in the processes that are given `Faults.environment`."""

import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

FOLDER = Path(os.environ["TEST_FAULTS"])


def trip(event, arguments):
    if event != "open" or not multiprocessing.parent_process():
        return
    path = str(arguments[0])
    if path.endswith("/step666/rank0/dump.json"):
        os.kill(os.getpid(), signal.SIGKILL)
    if path.endswith("/step303/rank0/dump.json") and (FOLDER / "hold").exists():
        with suppress(FileNotFoundError), (FOLDER / "hold").open("r+") as hold:
            hold.write(f"{os.getpid():<10}")
        while (FOLDER / "hold").exists():
            time.sleep(0.05)


sys.addaudithook(trip)


def logging_sync(descriptor, sync=os.fsync):
    sync(descriptor)
    with (FOLDER / "synced").open("a") as log:
        log.write(f"{os.fstat(descriptor).st_ino}\n")


os.fsync = logging_sync

if version := os.environ.get("TEST_SQLITE_VERSION"):
    import sqlite3.dbapi2

    class OldCursor(sqlite3.Cursor):
        def execute(self, statement, *parameters):
            if "RETURNING" in statement:
                raise sqlite3.OperationalError('near "RETURNING": syntax error')
            return super().execute(statement, *parameters)

    class OldConnection(sqlite3.Connection):
        def cursor(self):
            return super().cursor(OldCursor)

    for module in (sqlite3, sqlite3.dbapi2):
        module.connect = partial(module.connect, factory=OldConnection)
        module.sqlite_version = version
        module.sqlite_version_info = tuple(map(int, version.split(".")))
