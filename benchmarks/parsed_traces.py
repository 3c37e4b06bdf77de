"""What `store/parsed.py` gains: two dumps of 240,000 rows, imported and then compared.

The cache stays only while it saves over a fifth of the time.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.grown_dumps import grown_pair
from benchmarks.harness import WORK, print_table
from tests.support.server import running_server

ROWS, ROUNDS = 240_000, 5

# It takes the place of `python -m probeboard.cli`, whose three words it drops.
_WITHOUT_THE_CACHE = """
import sys
from probeboard.cli.__main__ import run
from probeboard.store import parsed
parsed.KEPT_FROM_BYTES = float("inf")
del sys.argv[1:4]
run()
"""
LAUNCHERS = {"With": (), "Without": (sys.executable, "-c", _WITHOUT_THE_CACHE)}


def main() -> None:
    folders = [dump.parent.resolve() for dump in grown_pair(ROWS)]
    rounds = [[_seconds(one, folders) for one in LAUNCHERS.values()] for _ in range(ROUNDS)]
    best = [[*map(min, zip(*tries, strict=True))] for tries in zip(*rounds, strict=True)]
    rows = [
        (
            name,
            *(f"{ours:.1f} s, {ours / base:.0%}" for ours, base in zip(one, best[-1], strict=True)),
        )
        for name, one in zip(LAUNCHERS, best, strict=True)
    ]
    print_table(("The cache", "From starting the server", "CPU"), rows)


def _seconds(launcher: tuple[str, ...], folders: list[Path]) -> tuple[float, float]:
    began, flags = time.perf_counter(), ("--allow-folder", WORK.resolve())
    with (
        TemporaryDirectory(dir=WORK) as data,
        running_server(Path(data), *flags, launcher=launcher) as server,
    ):
        with ThreadPoolExecutor() as pool:
            server.client.compare(*pool.map(server.client.register, map(str, folders)))
        process = psutil.Process(server.process.pid)
        cpu = sum(sum(one.cpu_times()[:2]) for one in (process, *process.children(recursive=True)))
        return time.perf_counter() - began, cpu
