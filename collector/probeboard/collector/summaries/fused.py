"""Compiles `fused.c`, if the machine has a C compiler. NumPy does the same work without one.

It is built anew in each process, in under half a second, so there is no cache to go stale or to
be shared between ranks, and no wheel for each platform.
"""

from __future__ import annotations

import ctypes
import os
import shlex
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.notices import logger
from probeboard.collector.summaries import sums
from probeboard.core import sketch
from probeboard.core.sketch import WIDTH
from probeboard.core.token_sketch import Lanes

_LEAST_ELEMENTS = 1 << 15  # a model with no larger tensor would not repay the compiling
_FLAGS = ("-O2", "-ftree-vectorize", "-march=native", "-ffp-contract=off", "-shared", "-fPIC")
_MOST_SECONDS = 60
_ADDRESS, _COUNT = ctypes.c_void_p, ctypes.c_size_t


class Kernels:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._reduce, self._fingerprint = library.reduce, library.fingerprint
        self._reduce.argtypes = [*[_ADDRESS] * 2, *[_COUNT] * 3, _ADDRESS]
        self._reduce.restype = None
        self._fingerprint.argtypes = [_ADDRESS, _COUNT]
        self._fingerprint.restype = ctypes.c_uint64
        self._add_in_lanes = library.add_in_lanes
        self._add_in_lanes.argtypes = [*[_ADDRESS] * 2, *[_COUNT] * 3, *[_ADDRESS] * 2]
        self._add_in_lanes.restype = None
        self._signs = sketch.sign_table()
        self._signs_at = _address(self._signs)

    def reduce(self, values: NDArray[np.float32], span: sketch.Span, result: NDArray[Any]) -> None:
        """Fill in a dense span's sums, which begin as zeros, as if every value were tame."""
        signs = self._signs_at + self._signs.itemsize * span.signs.start
        self._reduce(
            _address(values), signs, values.size, span.lead, span.first_row, _address(result)
        )

    def fingerprint(self, dense: NDArray[Any]) -> int:
        found: int = self._fingerprint(_address(dense), dense.nbytes)
        return found

    def add_in_lanes(self, block: NDArray[Any], table: NDArray[Any], lanes: int) -> Lanes:
        """As `token_sketch.add_in_lanes` does."""
        dense = np.ascontiguousarray(block)
        sums, squares = np.zeros((2, len(block), lanes), np.float32)
        results = _address(sums), _address(squares)
        self._add_in_lanes(_address(dense), _address(table), *dense.shape, lanes, *results)
        return sums, squares


def kernels_for(size: int) -> Kernels | None:
    """Only the size decides, so equal tensors get equal summaries whenever they come."""
    return _compiled() if size >= _LEAST_ELEMENTS else None


@cache
def _compiled() -> Kernels | None:
    try:
        with TemporaryDirectory(prefix="probeboard-") as folder:
            source, library = Path(__file__).with_suffix(".c"), Path(folder, "fused.so")
            command = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS, *_definitions()]
            subprocess.run(
                [*command, source, "-o", library],
                check=True,
                capture_output=True,
                stdin=subprocess.DEVNULL,
                timeout=_MOST_SECONDS,
            )
            return Kernels(ctypes.CDLL(str(library)))
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        logger.debug("The fused kernels were not compiled", exc_info=error)
        return None


def _address(array: NDArray[Any]) -> int:
    address: int = array.__array_interface__["data"][0]  # `ctypes.data` is far slower
    return address


def _definitions() -> list[str]:
    names = ("MAX", "MIN", "SCALE", "TOTAL", "SQUARES", "ZERO", "MOMENTS")
    return [f"-DWIDTH={WIDTH}", *(f"-D{name}={getattr(sums, name)}" for name in names)]
