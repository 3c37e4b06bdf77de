"""The time and device memory that a default capture adds on a GPU, beside msprobe's."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import llamas
from benchmarks.harness import print_table
from benchmarks.llamas import Tool, Training, apart

STEPS = 5
SIZES = ((256, (4, 128)), (4096, (1, 4096)))  # hidden, and batch. The second is a 7B model's


def main() -> None:
    headings = ("Hidden size, batch", "Plain step", "msprobe", "Probeboard")
    print_table(
        (*headings, "Added time, of msprobe's", "Added memory: msprobe, Probeboard"),
        (_row(*size) for size in SIZES),
    )


def _row(hidden: int, batch: tuple[int, int]) -> tuple[object, ...]:
    (base, theirs, ours), (memory, *peaks) = zip(
        *(
            apart(_train, tool, hidden, batch, start="spawn")  # CUDA does not survive a fork
            for tool in (llamas.plain, llamas.msprobe, llamas.probe)
        ),
        strict=True,
    )
    return (
        f"{hidden:,}, {batch[0]} × {batch[1]:,}",
        f"{base * 1000:.1f} ms",
        *(f"{seconds * 1000:,.0f} ms" for seconds in (theirs, ours)),
        f"1/{(theirs - base) / (ours - base):.1f}",
        ", ".join(f"{(peak - memory) / 1e6:,.0f} MB" for peak in peaks),
    )


def _train(tool: Tool, hidden: int, batch: tuple[int, int]) -> tuple[float, int]:
    """The seconds of the fastest step, and the most memory that was allocated."""
    with torch.device("cuda"):
        training = Training(hidden, batch, device="cuda", dtype=torch.bfloat16)
    torch.cuda.reset_peak_memory_stats()
    seconds = []
    with TemporaryDirectory() as folder:
        recording = tool(training.model, Path(folder))
        for _ in range(STEPS):
            started = time.perf_counter()
            training.step(recording)
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - started)
    return min(seconds[1:]), torch.cuda.max_memory_allocated()
