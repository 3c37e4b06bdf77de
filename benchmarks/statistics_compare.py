"""Two statistics dumps to a CSV file: a pair of 240,000 rows, and a small real pair."""

import sys

from benchmarks.grown_dumps import ROWS_PER_COPY, grown_pair, parsing_cost
from benchmarks.harness import compare_with_msprobe, compare_with_us, measure, print_beside_msprobe


def main() -> None:
    large = grown_pair(240_000)
    costs = {
        "Probeboard": compare_with_us(*large, repeats=3),
        "Only parsing the JSON": parsing_cost(*large),
    }
    print_beside_msprobe("240,000 rows", compare_with_msprobe(*large), costs)

    small = grown_pair(ROWS_PER_COPY)
    costs = {
        "Probeboard": compare_with_us(*small, repeats=10),
        "Only importing NumPy": measure([sys.executable, "-c", "import numpy"], repeats=10),
    }
    print_beside_msprobe(f"{ROWS_PER_COPY} rows", compare_with_msprobe(*small, repeats=2), costs)
