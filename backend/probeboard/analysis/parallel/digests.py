"""Four bytes for each value, to tell which ranks hold the same one."""

import zlib

import numpy as np

from probeboard.trace import MAX, Slots
from probeboard.trace.arrays import Array

NO_DIGEST = 0


def digests_of(slots: Slots) -> Array:
    """Equal for equal values, in any process, and never NO_DIGEST."""
    statistics = np.where(np.isnan(slots.statistics), np.nan, slots.statistics + 0.0)
    mixed = slots.size.astype(np.uint64)
    for column in statistics.view(np.uint64).T:
        mixed = (mixed ^ column ^ (column >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    digests = (mixed >> np.uint64(32)).astype(np.uint32)
    others = np.flatnonzero(~slots.known[:, MAX])
    described = zip(slots.checksum[others], slots.value[others], strict=True)
    digests[others] = [zlib.crc32(str(one).encode(errors="replace")) for one in described]
    return np.maximum(digests, NO_DIGEST + 1)
