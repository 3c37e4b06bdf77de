"""Ten times the rows should cost no more than ten times, and a tensor need not fit in memory."""

import os
from pathlib import Path

import numpy as np

from benchmarks.grown_dumps import grown_pair
from benchmarks.harness import PROBEBOARD, WORK, measure, print_table

USUAL_ROWS = 240_000
TENSOR_SHAPE = (32, 4096, 4096)  # 2 GiB of float32
MEMORY_CAP_KIB = 1 << 20


def main() -> None:
    rows = []
    for command, dumps, flags in (("compare", 2, ["--csv", os.devnull]), ("overflow", 1, [])):
        usual, large = (
            measure([PROBEBOARD, command, *grown_pair(size)[:dumps], *flags], statuses=(0, 1))
            for size in (USUAL_ROWS, 10 * USUAL_ROWS)
        )
        ratios = (f"{after / before:.1f}×" for before, after in zip(usual, large, strict=True))
        rows.append((command, f"{usual.seconds:.2f} s, {usual.megabytes:,.0f} MB", *ratios))
    print_table(("", f"{USUAL_ROWS:,} rows", "Time at ten times", "Memory at ten times"), rows)
    print()
    capped = ["sh", "-c", f'ulimit -d {MEMORY_CAP_KIB} && exec "$@"', "sh"]
    cost = measure([*capped, PROBEBOARD, "compare", *large_tensors()], repeats=2)
    print_table(
        ("", "Time", "Peak memory"),
        [
            (
                "Two 2 GiB tensors, capped at 1 GiB",
                f"{cost.seconds:.2f} s",
                f"{cost.megabytes:.0f} MB",
            )
        ],
    )


def large_tensors() -> list[Path]:
    """They differ by one rounding."""
    paths = [WORK / "large-tensors" / f"{side}.npy" for side in ("target", "golden")]
    plane = np.random.default_rng(0).standard_normal(TENSOR_SHAPE[1:], np.float32)
    for path, values in zip(paths, (np.nextafter(plane, np.float32(0)), plane), strict=True):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(".draft")
            np.lib.format.open_memmap(draft, "w+", plane.dtype, TENSOR_SHAPE)[:] = values
            draft.rename(path)
    return paths
