"""Lists of ranks and of modules, short enough for a sentence."""

import re
from collections.abc import Iterable
from itertools import groupby

_LISTED = 8


def ranks_text(ranks: Iterable[int]) -> str:
    """Such as `0-3, 8`."""
    runs = groupby(enumerate(sorted(set(ranks))), key=lambda pair: pair[1] - pair[0])
    ends = ([rank for _, rank in run] for _, run in runs)
    return listed(
        f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in ends
    )


def paths_text(paths: Iterable[str | None]) -> str:
    """With a star for each layer's number."""
    return listed(re.sub(r"\b\d+\b", "*", path or "(root)") for path in paths)


def listed(items: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(items))
    return ", ".join(distinct[:_LISTED] + ["..."] * (len(distinct) > _LISTED))
