"""Drafts the narrowest rule under which a comparison's suspect would have passed."""

import glob
import math

import numpy as np
from sqlalchemy import Connection

from probeboard.analysis.results import Cause, Suspect
from probeboard.analysis.rules import Rule
from probeboard.analysis.views.outline import Outline
from probeboard.store.errors import ConflictError
from probeboard.store.sheets import Book, Position
from probeboard.trace import CallKind
from probeboard.trace.arrays import Bools

_HEADROOM = 2.0  # for other batches. A tolerance, unlike `ignore`, still catches a larger fault
_OF_TENSORS = (Cause.COMPUTATION, Cause.PARAMETER, Cause.INPUT, Cause.COMMUNICATION)


def draft_rule(connection: Connection, comparison: int, suspect: Suspect) -> Rule:
    book, call = Book.of_comparison(comparison), suspect.joined_call or suspect.call
    rank = None if suspect.joined_call else suspect.rank
    outline = book.open(connection, Position(suspect.step, rank)).outline
    if not len(named := np.flatnonzero(outline.name == call)):
        raise ConflictError(f"{call} is no call of the comparison, so no rule can cover it.")
    patterns = _patterns(outline, int(named[0]))
    error = 0.0
    for sheet in book.sheets(connection, Position(None, rank)):
        errors = sheet.outline.error[_covered(sheet.outline, patterns)]
        error = max(error, np.fmax.reduce(errors, initial=0.0))
    has_size = suspect.kind in _OF_TENSORS and 0 < error < math.inf
    tolerance = float(f"{_HEADROOM * error:.2g}") if has_size else None
    return Rule(**{key: glob.escape(text) for key, text in patterns.items()}, tolerance=tolerance)


def _patterns(outline: Outline, node: int) -> dict[str, str]:
    """A module's rule covers all that it holds, so one with children is narrowed to the call."""
    module = outline.module[node]
    if not module:
        return {"name": outline.name[node]}
    inside = _covered(outline, {"module": module}) & (outline.module != module)
    if inside.any() and outline.kind[node] == CallKind.OPERATOR:
        return {"module": module, "operator": outline.operator[node]}
    return {"module": module}


def _covered(outline: Outline, patterns: dict[str, str]) -> Bools:
    covered = np.ones(len(outline), bool)
    for column, text in patterns.items():
        values = getattr(outline, column)
        if column == "module":
            covered &= np.fromiter((f"{path}.".startswith(f"{text}.") for path in values), bool)
        else:
            covered &= values == text
    return covered
