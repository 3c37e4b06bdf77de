"""System programs that some tests need."""

import os
import shutil

import pytest


def find_program(*names, path=None):
    """Skips the test where the program is absent, except in CI, where that is a failure."""
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    stop = pytest.fail if os.environ.get("PROBEBOARD_REQUIRE_PROGRAMS") else pytest.skip
    return stop(f"{names[0]} is not installed")
