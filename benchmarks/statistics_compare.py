"""Two statistics dumps of 240,000 rows to a CSV file."""

from tempfile import TemporaryDirectory

from benchmarks.grown_dumps import grown_pair
from benchmarks.harness import PROBEBOARD, measure, msprobe_program, print_beside_msprobe


def main() -> None:
    target, golden = grown_pair(240_000)
    with TemporaryDirectory() as out:
        ours = measure(
            [PROBEBOARD, "compare", target, golden, "--csv", f"{out}/ours.csv"], repeats=3
        )
        theirs = measure(
            [msprobe_program("msprobe"), "compare", "-tp", target, "-gp", golden, "-o", out]
        )
    print_beside_msprobe(ours, theirs)
