"""The kernels and memory traffic that a default capture adds on an accelerator, counted.

It runs on the tests' stand-in for an NPU, so it needs no accelerator.
"""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.harness import print_table
from benchmarks.llamas import Training
from probeboard.collector import Probe
from probeboard.readers import find_dump
from probeboard.trace import ValueKind
from tests.support import npu
from tests.support.npu.runtime import CARD

CASES = (
    (torch.bfloat16, 256, (4, 128)),
    (torch.bfloat16, 256, (1, 64)),
    (torch.float32, 256, (4, 128)),
    (torch.bfloat16, 32, (2, 16)),
)


def main() -> None:
    npu.install()
    headings = ("Dtype", "Hidden size", "Tokens", "Tensors recorded", "Kernels for each")
    print_table((*headings, "Traffic, of their bytes", "Waits"), (_row(*case) for case in CASES))


def _row(dtype: torch.dtype, hidden: int, batch: tuple[int, int]) -> tuple[object, ...]:
    """Of the second step, when the optimizer has its state, less what that step takes alone."""
    plain, watched = (Training(hidden, batch, device="npu", dtype=dtype) for _ in range(2))
    with TemporaryDirectory() as folder:
        with Probe(watched.model, folder) as probe:
            counts = _second_step(watched, probe.step)
        trace = find_dump(Path(folder)).snapshots[-1].read()
    kernels, traffic, waits = (a - b for a, b in zip(counts, _second_step(plain), strict=True))
    forms = map(trace.slots.form_of, range(len(trace.slots)))
    tensors = [one for one in forms if one.kind is ValueKind.TENSOR and one.device != "cpu"]
    size = sum(math.prod(one.shape) * getattr(torch, one.dtype).itemsize for one in tensors)
    return (
        *(str(dtype).removeprefix("torch."), hidden, math.prod(batch), f"{len(tensors):,}"),
        *(f"{kernels / len(tensors):.1f}", f"{traffic / size:.1f}×", waits),
    )


def _second_step(training: Training, *recording: object) -> tuple[int, int, int]:
    training.step(*recording)
    CARD.reset()
    training.step(*recording)
    if CARD.offences:
        raise RuntimeError(CARD.offences)
    return CARD.kernels.total(), CARD.traffic, CARD.waits.total()
