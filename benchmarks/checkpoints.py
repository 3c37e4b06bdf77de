"""Two checkpoints of 1 GB each, beside loading both with torch and comparing them there."""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from benchmarks.harness import PROBEBOARD, WORK, measure, print_table

_LAYERS, _WIDTH = 16, 4096
_WITH_TORCH = """
import sys, torch
from safetensors.torch import load_file
target, golden = load_file(sys.argv[1]), torch.load(sys.argv[2])
print([float((target[name] - weight).norm() / weight.norm()) for name, weight in golden.items()])
"""


def main() -> None:
    target, golden = _pair()
    costs = {
        "torch, both in memory": measure(
            [sys.executable, "-c", _WITH_TORCH, target, golden], repeats=3
        ),
        "Probeboard": measure([PROBEBOARD, "compare", target, golden], repeats=3),
    }
    theirs, ours = costs.values()
    rows = [(name, f"{c.seconds:.2f} s", f"{c.megabytes:,.0f} MB") for name, c in costs.items()]
    ratios = f"{ours.seconds / theirs.seconds:.0%}", f"{ours.megabytes / theirs.megabytes:.0%}"
    print_table(("", "Time", "Peak memory"), [*rows, ("Ratio", *ratios)])


def _pair() -> tuple[Path, Path]:
    folder = WORK / "checkpoints"
    target, golden = folder / "target.safetensors", folder / "golden.pt"
    if not golden.exists():
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        weights = {f"layers.{n}.weight": torch.randn(_WIDTH, _WIDTH) for n in range(_LAYERS)}
        save_file(weights, target)
        torch.save(weights, golden)
    return target, golden
