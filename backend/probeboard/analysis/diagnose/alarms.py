"""What each test of a row reports."""

import math
from enum import Enum, auto
from typing import NamedTuple

from probeboard.trace.arrays import ABSENT


class Sign(Enum):
    ERROR = auto()  # the values are too far apart
    GROWTH = auto()  # they are close, but too large or too small throughout
    SHIFT = auto()  # or too high or too low
    ARGUMENT = auto()  # an argument changed, with no effect beyond rounding
    SETTING = auto()  # one of an optimizer's did, which shows only in later steps
    UPDATE = auto()  # an optimizer moved a weight by another amount
    ALONE = auto()  # only one side has the value
    GRAPH = auto()  # autograd tracks the value on one side only


class Alarm(NamedTuple):
    row: int
    sign: Sign
    error: float = 1.0
    bound: float = 0.0
    is_ruled: bool = False  # the bound is the user's own
    cause: int = ABSENT  # an earlier row, where the fault lies though nothing shows there

    @property
    def spreads(self) -> bool:
        """Whether later values are expected to differ for its sake."""
        return self.sign is not Sign.ARGUMENT

    @property
    def excess(self) -> float:
        return abs(self.error) / self.bound if self.bound else math.inf
