"""The collector's portion, where no framework and no server may be installed."""

import subprocess
import sys

CHECK = """
import sys
from probeboard.collector import Probe, seed_all
import probeboard.compat.debugger
seed_all(1)
heavy = ("torch", "mindspore", "probeboard.trace", "probeboard.readers", "pandas", "ml_dtypes")
sys.exit(", ".join(name for name in heavy if name in sys.modules) or None)
"""


def test_importing_it_needs_only_numpy():
    outcome = subprocess.run([sys.executable, "-c", CHECK], capture_output=True, text=True)
    assert (outcome.returncode, outcome.stderr) == (0, "")
