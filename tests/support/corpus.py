"""Dumps that msprobe itself wrote, with its own results on them."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUNDLED = ROOT / "tests" / "data" / "corpus"
WHOLE = Path(os.environ.get("PROBEBOARD_CORPUS", ROOT.parent / "shared" / "corpus"))


class Corpus:
    def __init__(self, folder):
        self._folder = folder

    def __call__(self, case):
        if not (self._folder / case).is_dir():
            archives = (BUNDLED / f"{case}.tar.xz", WHOLE / f"{case}.tar.gz")
            archive = next((path for path in archives if path.is_file()), None)
            if archive is None:
                pytest.skip(f"{case} is not bundled; PROBEBOARD_CORPUS names the whole corpus")
            shutil.unpack_archive(archive, self._folder)
        return self._folder / case
