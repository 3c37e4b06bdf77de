"""The runs that `probeboard demo` shows."""

import time
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import as_file, files
from typing import NamedTuple

from probeboard.jobs.runner import Runner
from probeboard.readers import archives
from probeboard.store import Store, analyses, jobs, runs
from probeboard.store.jobs import JobKind
from probeboard.store.paging import Window


class Sample(NamedTuple):
    archive: str  # it holds target/ and golden/
    target: str
    golden: str
    overflows: bool = False


SAMPLES = (
    Sample("nan-across-ranks", "4 ranks, NaN in step 1", "4 ranks, healthy", overflows=True),
    Sample("fp16-overflow", "Decoder in fp16", "Decoder in fp32", overflows=True),
    Sample("bf16-noise", "Llama in bf16", "Llama in fp32"),
    Sample("wrong-weight", "Decoder, converted weights", "Decoder, original weights"),
)


def load_samples(store: Store) -> None:
    """Import and analyse the samples, unless the store already has runs."""
    with store.database.reading() as connection:
        is_empty = not runs.page(connection, Window(1)).items
    for sample in SAMPLES if is_empty else ():
        _queue(store, sample)
    runner = Runner(store, lambda: ThreadPoolExecutor(1), workers=1)  # too small to repay processes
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
        golden = store.add_files(sample.golden, "golden", folder / "golden")
        target = store.add_files(sample.target, "target", folder / "target")
    with store.database.writing() as connection:
        analyses.create(connection, JobKind.COMPARISON, target, golden)
        if sample.overflows:
            analyses.create(connection, JobKind.OVERFLOW, target)


def _is_busy(store: Store) -> bool:
    with store.database.reading() as connection:
        return jobs.count_active(connection) > 0
