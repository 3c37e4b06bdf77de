"""The runs that `probeboard demo` shows."""

import time
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import as_file, files
from typing import NamedTuple

from probeboard.jobs.runner import Runner
from probeboard.jobs.workers import Workers
from probeboard.readers import archives
from probeboard.store import Store, analyses, jobs, projects, runs
from probeboard.store.paging import Window


class Sample(NamedTuple):
    archive: str
    golden: str | None  # the name of the run in its folder golden/
    targets: dict[str, str]  # by folder
    project: str | None = None  # in which the golden run is pinned


# tools/make_samples.py captures all but msprobe's dumps. The runs page lists the last one first.
SAMPLES = (
    Sample("bf16-noise", "msprobe: Llama in fp32", {"target": "msprobe: Llama in bf16"}),
    Sample(
        "fp16-overflow",
        "msprobe: decoder in fp32",
        {"target": "msprobe: decoder in fp16"},
    ),
    Sample(
        "nan-across-ranks",
        "4 ranks, healthy",
        {"target": "4 ranks, NaN in step 1"},
    ),
    Sample(
        "nightly", "Release in fp32", {f"night{n}": f"Night {n}" for n in range(1, 7)}, "nightly"
    ),
    Sample("checkpoint", "Checkpoint", {"target": "Checkpoint, converted"}),
    Sample("operator-check", None, {"target": "Operators, with a biased GELU"}),
    Sample("monitored", "Monitored, healthy", {"target": "Monitored, learning rate jumps"}),
    Sample("rollout", "Trainer, one pass", {"target": "Rollout, cached decoding in bf16"}),
    Sample("odd-rank", None, {"target": "4 ranks, one breaks away"}),
    Sample(
        "bf16-port",
        "Decoder in fp32",
        {"clean": "Decoder in bf16", "target": "Decoder in bf16, converted weights"},
    ),
)


def load_samples(store: Store) -> None:
    """Import and analyse the samples, unless the store already has runs."""
    with store.database.reading() as connection:
        is_empty = not runs.page(connection, Window(1)).items
    for sample in SAMPLES if is_empty else ():
        _queue(store, sample)
    runner = Runner(store, Workers(lambda: ThreadPoolExecutor(1), 1))  # too small for processes
    runner.start()
    try:
        while _is_busy(store):
            time.sleep(0.05)
    finally:
        runner.stop()


def _queue(store: Store, sample: Sample) -> None:
    with (
        store.files.scratch() as folder,
        as_file(files(__name__) / f"{sample.archive}.tar.xz") as path,
    ):
        archives.unpack(path, folder, path.name)
        names = {"golden": sample.golden} if sample.golden else {}
        added = [
            store.add_files(name, part, folder / part, sample.project)
            for part, name in (names | sample.targets).items()
        ]
    if not sample.golden:
        return
    golden, *targets = added
    with store.database.writing() as connection:
        if sample.project:
            projects.pin(connection, golden, pinned=True)
        for target in targets:
            analyses.create(connection, analyses.COMPARISON, target, golden)


def _is_busy(store: Store) -> bool:
    with store.database.reading() as connection:
        return jobs.count_active(connection) > 0
