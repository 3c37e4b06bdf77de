"""Which rank, step and name of one monitored run goes with which of another."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from probeboard.core.history import Quantity
from probeboard.trace import Dump
from probeboard.trace.history import Curves, History, RankLog, logs_of

# What DistributedDataParallel, torch.compile and checkpointing put into paths.
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+|(_orig_mod|_checkpoint_wrapped_module)\.")


def pair_logs(target: Dump, golden: Dump) -> list[tuple[RankLog, RankLog]]:
    ours, theirs = logs_of(target), {log.rank: log for log in logs_of(golden)}
    pairs = [(log, theirs[log.rank]) for log in ours if log.rank in theirs]
    return pairs or [(ours[0], logs_of(golden)[0])]


def pair_names(ours: Iterable[str], theirs: Iterable[str]) -> dict[str, str]:
    by_plain_name = {_WRAPPERS.sub("", name): name for name in theirs}
    plain_names = ((name, _WRAPPERS.sub("", name)) for name in ours)
    return {name: by_plain_name[plain] for name, plain in plain_names if plain in by_plain_name}


def pair_curves(
    target: History, golden: History, quantity: Quantity
) -> Iterator[tuple[str, Curves, Curves]]:
    """Each statistic that both have, over the steps and names that both have."""
    _, our_rows, their_rows = np.intersect1d(target.steps, golden.steps, return_indices=True)
    for key, ours in target.columns.items():
        if key[0] is quantity and (names := pair_names(ours, golden.columns.get(key, ()))):
            yield (
                key[1],
                target.curves(*key, list(names), our_rows),
                golden.curves(*key, list(names.values()), their_rows),
            )
