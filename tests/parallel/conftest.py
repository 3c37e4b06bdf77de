import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """Gives the capture of one of the `scenarios`, with or without its tensors and some ranks."""
    folder = tmp_path_factory.mktemp("layouts")
    command = [sys.executable, "-m", "tests.parallel.scenarios", folder]
    done = subprocess.run(
        command,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=1200,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]

    def capture(name, *, tensors=True, without=()):
        left_out = [f"rank{rank}*" for rank in without] + ["tensors.bin"] * (not tensors)
        copy = folder / "-".join([name, *left_out]).replace("*", "")
        if not copy.exists():
            shutil.copytree(folder / name, copy, ignore=shutil.ignore_patterns(*left_out))
        return copy

    return capture
