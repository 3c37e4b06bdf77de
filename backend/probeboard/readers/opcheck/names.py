"""How msprobe's checks name their files. Every dump is tried for these, so it imports little."""

import re

from probeboard.readers.places import Place

FREE_BENCHMARK = "free_benchmark.csv"
DETAILS, RESULTS = "accuracy_checking_details", "accuracy_checking_result"
SIDES = ("npu", "cpu")
OUTPUT = re.compile(r"(?P<call>.+_(?P<number>\d{1,18}))_output(?:\.(?P<key>[\d.]+))?\.npy")


def reports_among(names: list[str]) -> list[str]:
    """Results add nothing to the details beside them."""
    details, results = (
        [name for name in names if name.startswith(stem) and name.lower().endswith(".csv")]
        for stem in (DETAILS, RESULTS)
    )
    return (details or results) + [name for name in names if name == FREE_BENCHMARK]


def holds_pairs(folder: Place, subfolders: list[str]) -> bool:
    return set(SIDES) <= set(subfolders) and any(
        map(OUTPUT.fullmatch, (folder / SIDES[0]).entries()[1])
    )
