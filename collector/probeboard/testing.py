"""Assertions for test suites. Like `probeboard.compare`, they need more than the collector."""

from __future__ import annotations

from os import PathLike
from typing import Any

import probeboard

__all__ = ["assert_agree"]


def assert_agree(
    target: str | PathLike[str], golden: str | PathLike[str], **options: Any
) -> probeboard.Comparison:
    """Raise AssertionError, with the verdict's text, unless rounding explains every difference.

    Missing evidence fails too. The options and the result are those of `probeboard.compare`.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    result = probeboard.compare(target, golden, **options)
    if not result.passed:
        raise AssertionError(str(result))
    return result
