"""How time and memory grow with ranks: a data and tensor parallel run against one process."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import PROBEBOARD, WORK, measure, print_table

RANKS = (8, 64, 512)
LAYERS, BATCH, WIDTH, SHARDS = 200, 128, 64, 8
FAULTY_LAYER, FAULTY_RANK = 150, 5


def main() -> None:
    folder = WORK / "many_ranks"
    shutil.rmtree(folder, ignore_errors=True)
    golden = _write_run(folder / "golden", 1)
    rows = []
    for ranks in RANKS:
        target = _write_run(folder / f"ranks{ranks}", ranks)
        _check_answer(target, golden)
        commands = ([PROBEBOARD, "compare", target, golden], [PROBEBOARD, "ranks", target])
        costs = [measure(command, statuses=(0, 1, 3)) for command in commands]
        cells = ((f"{cost.seconds:.2f} s", f"{cost.megabytes:,.0f} MB") for cost in costs)
        rows.append((ranks, *(cell for pair in cells for cell in pair)))
    print_table(("Ranks", "`compare`", "Peak memory", "`ranks`", "Peak memory"), rows)


def _check_answer(target: Path, golden: Path) -> None:
    command = [str(part) for part in (PROBEBOARD, "compare", target, golden, "--json")]
    first = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)[
        "suspects"
    ][0]
    if (first["module"], first["rank"]) != (f"layers.{FAULTY_LAYER}", FAULTY_RANK):
        raise RuntimeError(f"the wrong suspect in {target}: {first}")


def _write_run(folder: Path, ranks: int) -> Path:
    """msprobe statistics of column-parallel layers. One rank's shard of one weight is too large."""
    shards = min(ranks, SHARDS)
    records: list[dict[str, Any]] = [{} for _ in range(ranks)]
    random = np.random.default_rng(0)
    for layer in range(LAYERS):
        x, weight = random.normal(size=(BATCH, WIDTH)), random.normal(size=(WIDTH, WIDTH))
        for rank, calls in enumerate(records):
            rows = np.split(x, ranks // shards)[rank // shards]
            shard = np.split(weight, shards)[rank % shards]
            shard = shard * (3 if (layer, rank) == (FAULTY_LAYER, FAULTY_RANK) else 1)
            calls[f"Module.layers.{layer}.Linear.forward.0"] = {
                "input_args": [_tensor(rows)],
                "input_kwargs": {},
                "output": [_tensor(rows @ shard.T)],
                "parameters": {"weight": _tensor(shard)},
            }
    for rank, calls in enumerate(records):
        (place := folder / "step0" / f"rank{rank}").mkdir(parents=True)
        dump = {"task": "statistics", "level": "L0", "framework": "pytorch", "data": calls}
        (place / "dump.json").write_text(json.dumps(dump))
    return folder


def _tensor(values: Any) -> dict[str, Any]:
    return {
        "type": "torch.Tensor",
        "dtype": "torch.float32",
        "shape": values.shape,
        "Max": values.max(),
        "Min": values.min(),
        "Mean": values.mean(),
        "Norm": np.linalg.norm(values),
        "requires_grad": True,
    }
