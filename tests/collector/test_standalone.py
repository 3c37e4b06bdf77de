"""The collector's portion, where no framework and no server may be installed."""

import subprocess
import sys

from tests.support.corpus import ROOT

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


def test_asking_for_the_python_api_says_what_to_install():
    script = "import probeboard.testing; probeboard.testing.assert_agree('a', 'b')"
    alone = [sys.executable, "-S", "-c", script]
    outcome = subprocess.run(alone, cwd=ROOT / "collector", capture_output=True, text=True)
    assert outcome.stderr.endswith("install all of Probeboard as its README says\n")
