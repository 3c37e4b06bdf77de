"""Python runs this at start-up in the processes that are given `Faults.environment`."""

import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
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
