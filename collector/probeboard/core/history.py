"""The files of a monitored run. They are framed as a capture's are. See docs/monitoring.md."""

from __future__ import annotations

import math
from enum import Enum
from functools import cache
from typing import NamedTuple

from probeboard.core.capture import RUN_FOLDER

KIND = "monitor"
CAPTURE_FOLDER = "capture"  # of the steps after an anomaly

COLUMNS, NOTES = b"COLS", b"NOTE"
BLANK = 0xFFFFFFFF  # a cell with no value. A NaN is always written with other bits
INTEGER_STATISTICS = ("checksum", "fingerprint")  # their cells are uint32, all others float32

LOSS, LEARNING_RATE, LOSS_SCALE, SKIPPED = "loss", "learning_rate", "loss_scale", "skipped"

_SAMPLE_SIZE = 256


class Quantity(str, Enum):
    """In the order in which a step comes to them."""

    WEIGHT = "weight"  # before the update
    ACTIVATION = "activation"
    SCALAR = "scalar"  # the loss, the learning rate and whatever else was logged
    ACTIVATION_GRADIENT = "activation_gradient"
    LOCAL_GRADIENT = "local_gradient"  # as backward left it, before reduction and clipping
    GRADIENT = "gradient"  # as the optimizer got it
    FIRST_MOMENT = "first_moment"
    SECOND_MOMENT = "second_moment"
    UPDATE = "update"
    UPDATED_WEIGHT = "updated_weight"  # only msprobe records it


class Signs(NamedTuple):
    size: int  # of the gradient
    bits: bytes  # set where it is positive: for all its elements, or for its sample


class ParameterTraits(NamedTuple):
    dtype: str | None = None
    shape: tuple[int, ...] = ()
    group: int | None = None  # the optimizer's; None if it does not hold the parameter
    placement: str | None = None  # `replicated` or `sharded`, where the framework says so


def history_file(rank: int) -> str:
    return f"{RUN_FOLDER}/rank{rank}.history.probe"


def signs_file(rank: int) -> str:
    return f"{RUN_FOLDER}/rank{rank}.signs.probe"


def learning_rate_name(group: int) -> str:
    return f"{LEARNING_RATE}.{group}" if group else LEARNING_RATE


@cache
def sample_of(size: int) -> slice:
    """The elements that stand for a flattened tensor. They fall in different rows and columns."""
    stride = max(size // _SAMPLE_SIZE, 1)
    while math.gcd(stride, size) > 1 and stride > 1:
        stride -= 1
    return slice(0, min(size, stride * _SAMPLE_SIZE), stride)


def sample_size(size: int) -> int:
    return min(size, _SAMPLE_SIZE)
