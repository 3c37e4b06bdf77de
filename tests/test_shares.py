"""Work that is shared among forks. It runs apart, since the workers of pytest have threads."""

import subprocess
import sys

import pytest

SCRIPT = """
import os
from probeboard.core.process import claim_process
from probeboard.trace import shares

claim_process()
shares.cores = lambda: 3
done = shares.shared_map(lambda n: (n, os.getpid()), range(100))
assert [n for n, _ in done] == list(range(100)) and os.getpid() not in dict(done).values()
shares.shared_map(lambda n: 1 / n, [1, 0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_results_keep_their_order_and_errors_reach_the_caller():
    outcome = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert outcome.stderr.endswith("ZeroDivisionError: division by zero\n")


def test_a_shared_comparison_writes_the_same_table(corpus, tmp_path):
    dumps = [corpus("ms26-tensor") / side for side in ("target", "golden")]
    script = """
from probeboard.analysis.measure import measures
from probeboard.cli import main
from probeboard.trace import shares

measures.FUSED_FROM_ELEMENTS = 0
shares.cores = lambda: {}
main()
"""
    for cores in (1, 3):
        command = [sys.executable, "-c", script.format(cores), "compare", *dumps]
        subprocess.run([*command, "--csv", tmp_path / f"{cores}.csv"], capture_output=True)
    alone, shared = ((tmp_path / f"{cores}.csv").read_text() for cores in (1, 3))
    assert alone.count(",tensor,") > 21
    assert shared == alone
