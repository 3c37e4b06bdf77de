"""Which indices of an axis each of the pieces that it was cut into holds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from probeboard.trace.arrays import Ints


class Order(NamedTuple):
    """The axis is made of sections, in these proportions, and each is cut alike.

    So a fused QKV weight has three, and a batch that is dealt out row by row has many.
    """

    sections: tuple[int, ...] = (1,)
    zigzag: bool = False  # a share from each end, as context parallelism balances its load
    turn: int = 0  # each piece holds the share of the piece that many places on

    def share(self, indices: Ints, place: int, count: int) -> Ints:
        place = (place + self.turn) % count
        if self.zigzag:
            halves = np.array_split(indices, 2 * count)
            return np.concatenate([halves[place], halves[-1 - place]])
        if len(set(self.sections)) == 1 and len(indices) % (len(self.sections) * count) == 0:
            return indices.reshape(len(self.sections), count, -1)[:, place].ravel()
        ends = np.cumsum(self.sections) * len(indices) // sum(self.sections)
        sections = np.split(indices, ends[:-1])
        return np.concatenate([np.array_split(one, count)[place] for one in sections])

    def __str__(self) -> str:
        if self.zigzag:
            return "zigzag"
        is_even = len(set(self.sections)) == 1
        return f"{len(self.sections)}" if is_even else ":".join(map(str, self.sections))


PLAIN = Order()


def other_orders(length: int) -> Iterator[Order]:
    """The usual ways to cut an axis into pieces this long, apart from the plain one."""
    divisors = np.flatnonzero(length % np.arange(1, length + 1) == 0) + 1
    yield from (Order((1,) * count) for count in divisors[1:].tolist())
    if length % 2 == 0:
        yield Order(zigzag=True)
