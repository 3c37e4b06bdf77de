"""Two tensor dumps of about 2 GB each to a CSV file, and the kernel beside a plain read.

msprobe records both dumps: one step of a Llama, and the same with slightly moved weights.
"""

import sys
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import WORK, bytes_in, measure, print_table
from benchmarks.llamas import Training, apart, msprobe_tensors
from probeboard.analysis.measure import compare_arrays
from probeboard.readers.tensors.buffers import numpy_dtype
from probeboard.trace.arrays import Array

HIDDEN, BATCH = 448, (4, 128)
DTYPES = ("float64", "float32", "bfloat16", "float16")
KERNEL_ELEMENTS = 1 << 25  # more than any cache holds

_READ_FILES = """
import sys, pathlib
buffer = bytearray(1 << 18)
for dump in sys.argv[1:]:
    for path in pathlib.Path(dump).with_name("dump_tensor_data").iterdir():
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
"""


def main() -> None:
    dumps = dump_pair()
    costs = {
        "Probeboard": harness.compare_with_us(*dumps, repeats=3),
        "Only reading the files, on one core": measure(
            [sys.executable, "-c", _READ_FILES, *dumps], repeats=2
        ),
    }
    title = f"{bytes_in(dumps[1].parent) / 1e9:.1f} GB a side"
    harness.print_beside_msprobe(title, harness.compare_with_msprobe(*dumps), costs)
    print_table(("One core", "Plain read", "Kernel", "Of the plain read"), _kernel_speeds())


def dump_pair() -> tuple[Path, Path]:
    return _dump("target", 1e-7), _dump("golden", 0.0)


def _dump(side: str, relative_noise: float) -> Path:
    folder = WORK / f"tensors-{HIDDEN}" / side
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        apart(_record, draft, relative_noise)
        draft.rename(folder)
    return next(folder.glob("step0/*/dump.json"))


def _record(folder: Path, relative_noise: float) -> None:
    training = Training(HIDDEN, BATCH)
    for weight in (parameter.data for parameter in training.model.parameters()):
        weight += weight * weight.clone().uniform_(-relative_noise, relative_noise)
    training.step(msprobe_tensors(training.model, folder.resolve()))


def _kernel_speeds() -> Iterator[tuple[str, ...]]:
    values = np.random.default_rng(0).standard_normal(KERNEL_ELEMENTS, np.float32)
    for names in combinations_with_replacement(DTYPES, 2):
        golden, target = (values.astype(numpy_dtype(name)) for name in names)
        read, kernel = (
            (target.nbytes + golden.nbytes) / 1e9 / _fastest(partial(walk, target, golden))
            for walk in (_read, partial(compare_arrays, fused=True))
        )
        yield ", ".join(names), f"{read:.1f} GB/s", f"{kernel:.1f} GB/s", f"{kernel / read:.0%}"


def _read(*arrays: Array) -> None:
    for array in arrays:
        array.view(np.uint64).sum()


def _fastest(action: Callable[[], object]) -> float:
    return min(timeit.repeat(action, number=1, repeat=5))
