"""The comparison page and its requests with a million rows in one step, and a 1 GB tensor."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from benchmarks.grown_dumps import grown_pair
from benchmarks.harness import WORK, print_table
from tests.support.programs import launch_chromium
from tests.support.server import Server, running_server

ROWS, REPEATS = 1_000_000, 60
TENSOR_SHAPE = (16, 4096, 4096)  # 1 GiB of float32

Query = dict[str, object]


def main() -> None:
    dumps = grown_pair(ROWS)
    with (
        TemporaryDirectory(dir=WORK) as folder,
        running_server(Path(folder) / "data", "--allow-folder", WORK.resolve()) as server,
    ):
        path = _compare(server, *(dump.parent for dump in dumps))
        print_table(("Page", "Verdict, tree and details", "Chart"), _opening(server, path))
        print()
        print_table(
            ("Request", "Median", "95th percentile", "Server CPU"),
            _requests(server, path),
        )
        print()
        print_table(
            ("Two 1 GiB tensors", "Time", "× a NumPy difference", "Server memory"),
            _tensor(server, Path(folder)),
        )


def _compare(server: Server, *folders: Path) -> str:
    runs = [server.client.register(str(folder.resolve()), wait=False) for folder in folders]
    return f"/comparisons/{server.client.compare(*runs)['id']}"


def _seconds(action: Callable[..., object], *arguments: object, **keywords: object) -> float:
    start = time.perf_counter()
    action(*arguments, **keywords)
    return time.perf_counter() - start


def _opening(server: Server, path: str) -> Iterator[tuple[str, ...]]:
    with sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        for visit in ("First visit of anyone", "First visit of another browser"):
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.goto(server.url + path, wait_until="commit")
            usable, charted = (
                page.wait_for_function(f"() => {found} && performance.now()").json_value() / 1000
                for found in (
                    "document.querySelector('.values') && document.querySelector('.grid-body > *')",
                    "document.querySelector('.plot .dots')",
                )
            )
            yield visit, f"{usable:.2f} s", f"{charted:.2f} s"
            page.close()


def _requests(server: Server, path: str) -> Iterator[tuple[str, ...]]:
    """Each asks for something else, as the page does."""
    random, calls = Random(0), server.client.get(f"{path}/nodes", limit=1)["total"]

    def reveal() -> Query:
        node = random.randrange(calls)
        return {"around": node, "toggled": server.client.get(f"{path}/nodes/{node}")["ancestors"]}

    def search() -> str:
        return f"{random.randrange(1000)}.model.layers.1.mlp"

    requests: dict[str, tuple[str, Callable[[], Query]]] = {
        "Tree, opened to a call": ("tree", reveal),
        "Tree, searched": ("tree", lambda: {"search": search(), "expanded": True}),
        "Table, anywhere in order": ("nodes", lambda: {"offset": random.randrange(calls)}),
        "Table, by error": ("nodes", lambda: {"sort": "error", "offset": random.randrange(5000)}),
        "Table, searched and by status": ("nodes", lambda: {"sort": "status", "search": search()}),
        "Heatmap": (
            "heatmap",
            lambda: {
                "axis": random.choice(["layer", "step", "rank"]),
                "measure": random.choice(["error", "norm"]),
                "phase": random.choice(["forward", "backward"]),
            },
        ),
        "Error along execution": ("profile", lambda: {"after": random.randrange(calls // 2)}),
    }
    process = psutil.Process(server.process.pid)
    for name, (route, make_query) in requests.items():
        queries = [{"limit": 160, **make_query()} for _ in range(REPEATS)]
        before = sum(process.cpu_times()[:2])
        times = [_seconds(_get, server, f"{path}/{route}", query) for query in queries]
        cpu = (sum(process.cpu_times()[:2]) - before) / REPEATS
        median, slow = np.quantile(times, [0.5, 0.95])
        yield name, f"{median * 1e3:.0f} ms", f"{slow * 1e3:.0f} ms", f"{cpu * 1e3:.0f} ms"


def _get(server: Server, path: str, query: Query) -> None:
    server.http.get(f"/api/v1{path}", params=query).raise_for_status()


def _tensor(server: Server, folder: Path) -> Iterator[tuple[str, ...]]:
    plane = np.random.default_rng(0).standard_normal(TENSOR_SHAPE[1:], np.float32)
    tensors = []
    for side, scale in (("target", 1.001), ("golden", 1.0)):
        (folder / side).mkdir()
        tensors.append(np.lib.format.open_memmap(folder / side / "x.npy", "w+", "f4", TENSOR_SHAPE))
        tensors[-1][:] = plane * scale
    path = _compare(server, folder / "target", folder / "golden") + "/rows/0/tensor"
    plain = _seconds(
        lambda: [np.abs(ours - theirs).max() for ours, theirs in zip(*tensors, strict=True)]
    )
    views: dict[str, tuple[str, Query]] = {
        "Histograms, axes and worst elements": (path, {}),
        "Whole heatmap": (f"{path}/grid", {}),
        "Close-up": (f"{path}/grid", {"window": ",2000:2010,3000:3012"}),
    }
    for name, request in views.items():
        seconds = _seconds(_get, server, *request)
        memory = psutil.Process(server.process.pid).memory_info().rss
        yield name, f"{seconds:.2f} s", f"{seconds / plain:.2f}", f"{memory / 1e6:,.0f} MB"
