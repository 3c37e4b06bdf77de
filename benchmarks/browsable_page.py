"""From two dumps of 240,000 rows to a page that shows their tree, beside `graph_visualize`.

Our time runs from starting a server until it has served the page and its tree, and stopped.
msprobe's ends when its database is written, before a TensorBoard has been started on it.
"""

import sys

from benchmarks.grown_dumps import grown_pair, parsing_cost
from benchmarks.harness import (
    NEW_PATH,
    PROBEBOARD,
    measure,
    msprobe_program,
    print_beside_msprobe,
)

ROWS = 240_000

# It imports no more than a user's script would, since its time counts as ours.
_BROWSE = """
import subprocess, sys
program, data, *dumps = sys.argv[1:]
command = [program, "serve", "--data", data, "--port", "0", *(f"--allow-folder={d}" for d in dumps)]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        from concurrent.futures import ThreadPoolExecutor
        from urllib.request import ProxyHandler, build_opener
        from probeboard.client import Client

        url = next(word for word in server.stdout.readline().split() if "://" in word).rstrip("/")
        client = Client(url)
        runs = ThreadPoolExecutor().map(client.register, dumps)  # both at once
        page = f"/comparisons/{client.compare(*runs)['id']}"
        assert build_opener(ProxyHandler({})).open(url + page).read()
        assert client.get(f"{page}/tree")["items"]
    finally:
        server.terminate()
"""


def main() -> None:
    dumps = grown_pair(ROWS)
    target, golden = (dump.parent.resolve() for dump in dumps)
    dashboard = [sys.executable, "-c", _BROWSE, PROBEBOARD, NEW_PATH, target, golden]
    report = [PROBEBOARD, "compare", target, golden, "--html", NEW_PATH]
    costs = {
        "Probeboard, dashboard": measure(dashboard, repeats=3),
        "Probeboard, `--html`": measure(report, repeats=2),
        "Only parsing the JSON": parsing_cost(*dumps),
    }
    graph = ["graph_visualize", "-tp", target, "-gp", golden, "-o", NEW_PATH]
    theirs = measure([msprobe_program("msprobe"), *graph])
    print_beside_msprobe(f"{ROWS:,} rows", theirs, costs)
