"""32 collectors upload live while 8 readers browse, on each database. Nothing may be lost."""

import logging
import shutil
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import BufferingHandler
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.grown_dumps import ROWS_PER_COPY, grown_pair
from benchmarks.harness import print_table
from probeboard.client import Client, LiveUpload
from tests.support.postgres import running_postgres
from tests.support.server import running_server, wait_for

RUNS, RANKS, STEPS, READERS = 4, 8, 15, 8
STEP_SECONDS, READING_PAUSE_SECONDS = 2.0, 0.25
QUANTILES = (0.5, 0.95, 1.0)


class Load:
    """Collectors are threads that publish a real step of 786 values, through `LiveUpload`."""

    def __init__(self, server: str, folder: Path) -> None:
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self._server, self._folder = server, folder
        self._client = Client(server, retries=0)
        self._target, golden = (file.parent for file in grown_pair(ROWS_PER_COPY))
        runs = [self._client.upload(side) for side in (self._target, golden)]
        self._run, self._comparison = runs[0]["id"], self._client.compare(*runs)["id"]
        self._published: dict[tuple[str, int, int], float] = {}
        self._over = threading.Event()

    def run(self) -> None:
        with ThreadPoolExecutor(RUNS * RANKS + READERS) as pool:
            readers = [pool.submit(self._read, seed) for seed in range(READERS)]
            collectors = [pool.submit(self._collect, n) for n in range(RUNS * RANKS)]
            try:
                wait_for(self._has_every_step, seconds=300)
            finally:
                self._over.set()
            for future in (*collectors, *readers):
                future.result()
        values = [run["values"] for run in self._client.items("/runs", search="live")]
        assert values == [RANKS * STEPS * ROWS_PER_COPY] * RUNS, values

    def _collect(self, number: int) -> None:
        name, rank = f"live{number // RANKS}", number % RANKS
        live = LiveUpload(self._folder / name, self._server)
        for step in range(STEPS):
            time.sleep(STEP_SECONDS)
            place = shutil.copytree(self._target, self._folder / name / f"step{step}/rank{rank}")
            self._published[name, step, rank] = time.perf_counter()
            live.publish(*place.iterdir())
        live.close()

    def _read(self, seed: int) -> None:
        random = Random(seed)
        pages = {
            "List the runs": "/runs",
            "100 values of a run": f"/runs/{self._run}/slots",
            "100 rows of a comparison": f"/comparisons/{self._comparison}/rows",
            "A heatmap": f"/comparisons/{self._comparison}/heatmap",
        }
        while not self._over.wait(READING_PAUSE_SECONDS):
            name, began = random.choice([*pages]), time.perf_counter()
            self._client.get(pages[name])
            self.seconds[name].append(time.perf_counter() - began)

    def _has_every_step(self) -> bool:
        delays = self.seconds["From a step's end until it can be browsed"]
        for run in self._client.items("/runs", search="live"):
            for one in self._client.items(f"/runs/{run['id']}/snapshots", limit=2000):
                if began := self._published.pop((run["name"], one["step"], one["rank"]), None):
                    delays.append(time.perf_counter() - began)
        return len(delays) == RUNS * RANKS * STEPS


def measure(label: str, database: str | None) -> list[tuple[object, ...]]:
    with (
        TemporaryDirectory() as scratch,
        running_server(Path(scratch, "data"), database=database) as server,
    ):
        load = Load(server.url, Path(scratch))
        load.run()
    return [
        (label, name, len(seconds), *(f"{1e3 * s:,.0f}" for s in np.quantile(seconds, QUANTILES)))
        for name, seconds in sorted(load.seconds.items())
    ]


def main() -> None:
    complaints = BufferingHandler(RUNS * RANKS * 3)
    logging.getLogger("probeboard").addHandler(complaints)
    rows = measure("SQLite", None)
    with running_postgres() as postgres:
        rows += measure("Postgres", postgres.new_database())
    assert not complaints.buffer, complaints.buffer[0].getMessage()
    print_table(("Database", "", "Count", "Median, ms", "95%", "Slowest"), rows)
