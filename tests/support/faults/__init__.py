"""Stops or kills real workers at a known point: when they open a certain step of a dump."""

import os
from contextlib import contextmanager
from pathlib import Path

from tests.support.dumps import call, tensor, write_dump
from tests.support.server import wait_for

HELD_STEP, FATAL_STEP = 303, 666
STEPS = range(300, 306)


class Faults:
    def __init__(self, folder):
        self._hold, self._synced = folder / "hold", folder / "synced"
        path = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
        self.environment = {"TEST_FAULTS": str(folder), "PYTHONPATH": os.pathsep.join(path)}

    @contextmanager
    def holding(self, server=None):
        """Workers wait at HELD_STEP. Yields a function that waits for one, and gives its id.

        The server's automatic checks end first, or one of them might be what is held.
        """
        for run in server.client.runs() if server else ():
            for answer in run["answers"]:
                server.settled(answer["path"])
        self._hold.write_text("")
        try:
            yield lambda: int(wait_for(self._hold.read_text))
        finally:
            self.release()

    @contextmanager
    def watching_syncs(self):
        """Yields a function that gives the paths, among some, that have not been synced since."""
        self._synced.write_text("")
        yield lambda paths: [
            path
            for path in paths
            if str(path.stat().st_ino) not in self._synced.read_text().split()
        ]

    def release(self):
        self._hold.unlink(missing_ok=True)


def write_steps(root, steps=STEPS, rank=0, wrong_at=None):
    """Each step has two values. At `wrong_at`, the output is three times what it should be."""
    for step in steps:
        output = tensor([3.0 * step if step == wrong_at else step, 2])
        write_dump(root, {"Torch.relu.0.forward": call([tensor([step, 2])], output)}, step, rank)
    return root
