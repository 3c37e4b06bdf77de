"""What the tests ask of captures."""

import json

import numpy as np

import probeboard
from probeboard.core.history import Quantity
from probeboard.readers import find_dump


def assert_agrees(target, golden, error=1e-5):
    """The gradients that the optimizer got, and the weights that it left, must be checked."""
    result = probeboard.compare(target, golden, keep_rows=False)
    assert result.passed, str(result)
    errors = {one.name: one.error for one in result.outcomes}
    assert max(errors["gradients"], errors["updated weights"]) < error
    assert not any("updates were not checked" in warning for warning in result.warnings)
    return result


def first_suspect(target, golden):
    result = probeboard.compare(target, golden, keep_rows=False)
    assert result.verdict == "diverged", str(result)
    return result.suspects[0]


def histories(folder):
    return [log.read() for log in find_dump(folder).logs]


def whole_norms(folder, quantity):
    """By step and by weight, over ranks that each hold a part."""
    ranks = histories(folder)
    names = ranks[0].names(Quantity.WEIGHT)
    squares = [np.nan_to_num(one.curves(quantity, "norm", names).values) ** 2 for one in ranks]
    return np.sqrt(sum(squares))


def read_json(path):
    return json.loads(path.read_text())
