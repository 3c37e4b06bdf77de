"""Ten times the rows: time and memory should grow no more than ten times."""

from benchmarks.grown_dumps import grown_pair
from benchmarks.harness import PROBEBOARD, measure, print_table

USUAL_ROWS = 50_000


def main() -> None:
    rows = []
    for command, dumps in (("compare", 2), ("overflow", 1)):
        usual, large = (
            measure([PROBEBOARD, command, *grown_pair(size)[:dumps]], statuses=(0, 1))
            for size in (USUAL_ROWS, 10 * USUAL_ROWS)
        )
        ratios = (f"{after / before:.1f}×" for before, after in zip(usual, large, strict=True))
        rows.append((command, f"{usual.seconds:.2f} s, {usual.megabytes:,.0f} MB", *ratios))
    print_table(("", f"{USUAL_ROWS:,} rows", "Time at ten times", "Memory at ten times"), rows)
