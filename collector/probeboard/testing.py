"""Assertions for test suites. Like `probeboard.compare`, they need more than the collector."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike
from typing import Any

import probeboard

__all__ = ["assert_agree"]


def assert_agree(
    target: Any, golden: Any, run: Callable[[Any], object] | None = None, **options: Any
) -> probeboard.Comparison:
    """Raise AssertionError, with the verdict's text, unless rounding explains every difference.

    Missing evidence fails too. The arguments and the result are those of `probeboard.compare` for
    two paths, and of `probeboard.compare_models` for two models and `run`.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    if run is None and isinstance(target, (str, PathLike)):
        result = probeboard.compare(target, golden, **options)
    else:
        options = {"ranking": False, **options}  # it has no say in the verdict
        result = probeboard.compare_models(target, golden, run, **options)  # type: ignore[arg-type]
    if not result.passed:
        raise AssertionError(str(result))
    return result
