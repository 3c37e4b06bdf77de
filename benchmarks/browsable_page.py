"""From two dumps of 240,000 rows to a page that shows their tree, beside `graph_visualize`.

Our time runs from starting a server until it has served the page and its tree, and stopped.
msprobe's ends when its database is written, before a TensorBoard has been started on it.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.grown_dumps import grown_pair, parsing_cost
from benchmarks.harness import (
    NEW_PATH,
    PROBEBOARD,
    WORK,
    measure,
    msprobe_program,
    print_beside_msprobe,
)
from tests.support.server import running_server

ROWS = 240_000


def main() -> None:
    dumps = grown_pair(ROWS)
    target, golden = (dump.parent.resolve() for dump in dumps)
    dashboard = [sys.executable, "-m", __name__, target, golden]
    report = [PROBEBOARD, "compare", target, golden, "--html", NEW_PATH]
    costs = {
        "Probeboard, dashboard": measure(dashboard, repeats=3),
        "Probeboard, `--html`": measure(report, repeats=2),
        "Only parsing the JSON": parsing_cost(*dumps),
    }
    graph = ["graph_visualize", "-tp", target, "-gp", golden, "-o", NEW_PATH]
    theirs = measure([msprobe_program("msprobe"), *graph])
    print_beside_msprobe(f"{ROWS:,} rows", theirs, costs)


def _browse(folders: list[str]) -> None:
    with (
        TemporaryDirectory() as scratch,
        running_server(Path(scratch, "data"), "--allow-folder", WORK.resolve()) as server,
    ):
        runs = list(ThreadPoolExecutor().map(server.client.register, folders))  # both at once
        page = f"/comparisons/{server.client.compare(*runs)['id']}"
        server.http.get(page).raise_for_status()
        assert server.client.get(f"{page}/tree")["items"]


if __name__ == "__main__":
    _browse(sys.argv[1:])
