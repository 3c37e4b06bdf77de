"""Decides which step and rank of the target is compared with which of the golden run."""

from collections.abc import Iterable
from dataclasses import dataclass

from probeboard.analysis.settings import Setting, differing_settings
from probeboard.core.errors import InputError
from probeboard.core.warnings import Warn
from probeboard.trace import Dump, Snapshot

_LISTED = 8


@dataclass(frozen=True)
class SnapshotPairs:
    label: str  # names both dumps
    pairs: list[tuple[Snapshot, Snapshot]]
    baselines: list[Snapshot | None]  # by pair
    warnings: list[str]
    complete: bool  # False if records were lost, so that silence proves nothing
    settings: list[Setting]  # those in which the runs differ
    missing: list[str]  # the places that the golden run has, and the target should have had


def pair_snapshots(target: Dump, golden: Dump, baseline: Dump | None = None) -> SnapshotPairs:
    """Pair by number. One step pairs with one step whatever its number; ranks do likewise."""
    warnings = [*target.warnings, *golden.warnings]
    steps = _renumbering("step", target, golden, warnings)
    ranks = _renumbering("rank", target, golden, warnings)
    unpaired = {(snapshot.step, snapshot.rank): snapshot for snapshot in golden.snapshots}
    pairs, target_only = [], []
    for snapshot in target.snapshots:
        key = steps.get(snapshot.step, snapshot.step), ranks.get(snapshot.rank, snapshot.rank)
        if key in unpaired:
            pairs.append((snapshot, unpaired.pop(key)))
        else:
            target_only.append(snapshot)
    if not pairs and target.snapshots and golden.snapshots:
        raise InputError(
            target.label,
            f"it has {listing(target.snapshots)}, while {golden.label} has "
            f"{listing(golden.snapshots)}. Give two step folders or two rank folders to "
            "compare them regardless",
        )
    for lacking, absent in ((golden, target_only), (target, list(unpaired.values()))):
        if absent:
            warnings.append(Warn.SNAPSHOTS_LEFT_OUT.about(lacking.label, names=listing(absent)))
    # A golden run that ended early vouches for little of the target.
    unvouched = sum(golden.choice.covers(one.step, one.rank) for one in target_only)
    complete = 0 < len(pairs) >= unvouched and target.complete and golden.complete
    missing = [one.place for one in unpaired.values() if target.choice.covers(one.step, one.rank)]
    baselines = _baselines([theirs for _, theirs in pairs], golden, baseline, warnings)
    settings = differing_settings(target, golden)
    label = f"{target.label} and {golden.label}"
    return SnapshotPairs(label, pairs, baselines, warnings, complete, settings, missing)


def _baselines(
    compared: list[Snapshot], golden: Dump, baseline: Dump | None, warnings: list[str]
) -> list[Snapshot | None]:
    """For each of these golden snapshots, the baseline's."""
    if baseline is None:
        return [None] * len(compared)
    paired = pair_snapshots(baseline, golden)
    known = {(theirs.step, theirs.rank): ours for ours, theirs in paired.pairs}
    warnings += baseline.warnings
    if absent := [one for one in compared if (one.step, one.rank) not in known]:
        warnings.append(Warn.BASELINE_LACKS.about(baseline.label, names=listing(absent)))
    return [known.get((one.step, one.rank)) for one in compared]


def _renumbering(axis: str, target: Dump, golden: Dump, warnings: list[str]) -> dict[int, int]:
    ours, theirs = ({getattr(one, axis) for one in dump.snapshots} for dump in (target, golden))
    if len(ours) != 1 or len(theirs) != 1 or ours == theirs:
        return {}
    warnings.append(
        Warn.RENUMBERED.about(
            target.label, axis=axis, ours=min(ours), theirs=min(theirs), golden=golden.label
        )
    )
    return {min(ours): min(theirs)}


def listing(snapshots: Iterable[Snapshot]) -> str:
    return listed([snapshot.place for snapshot in snapshots])


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
