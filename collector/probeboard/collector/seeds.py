"""Makes two runs draw the same random numbers."""

from __future__ import annotations

import os
import random
from importlib import import_module

import numpy as np

from probeboard.collector.errors import OptionError
from probeboard.collector.frameworks import imported_frameworks

last_seed: int | None = None


def seed_all(seed: int = 1234, *, deterministic: bool = False, dropout: bool = True) -> None:
    """Seed Python, NumPy and each framework that the script has imported.

    `deterministic` also asks for deterministic kernels and collectives. `dropout=False` turns
    dropout off, since two kinds of device draw different masks from one seed.
    """
    global last_seed
    if type(seed) is not int or not 0 <= seed < 2**32:
        raise OptionError(f"seed is {seed!r}. It must be an integer from 0 to {2**32 - 1}.")
    last_seed = seed
    os.environ["PYTHONHASHSEED"] = str(seed)  # for the processes that this one starts
    if deterministic:
        os.environ["HCCL_DETERMINISTIC"] = "true"
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    random.seed(seed)
    np.random.seed(seed)
    for package in imported_frameworks():
        import_module(f"{package}.seeds").seed(seed, deterministic, dropout)
