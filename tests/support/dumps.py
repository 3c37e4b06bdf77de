"""Small dumps in msprobe's format, for cases that the corpus lacks."""

import json

import numpy as np


@np.errstate(all="ignore")
def tensor(values, dtype="float32", **fields):
    values = np.asarray(values, np.float64)
    return {
        "type": "torch.Tensor",
        "dtype": f"torch.{dtype}",
        "shape": list(values.shape),
        "Max": values.max(),
        "Min": values.min(),
        "Mean": values.mean(),
        "Norm": np.linalg.norm(values.ravel()),
        "requires_grad": False,
        **fields,
    }


def number(value):
    return {"type": type(value).__name__, "value": value}


def call(inputs, *outputs, **keywords):
    return {"input_args": list(inputs), "input_kwargs": keywords, "output": list(outputs)}


def write_dump(root, records, step=0, rank=0):
    folder = root / f"step{step}" / f"rank{rank}"
    folder.mkdir(parents=True, exist_ok=True)
    header = {"task": "statistics", "level": "L1", "framework": "pytorch"}
    (folder / "dump.json").write_text(json.dumps({**header, "data": records}))
    return root


def only(folder, pattern):
    (path,) = folder.rglob(pattern)
    return path
