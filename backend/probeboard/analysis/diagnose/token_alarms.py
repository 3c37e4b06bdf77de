"""Finds errors in a few tokens, and those that one huge token hides from a tensor's norm."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.bounds import Bounds
from probeboard.analysis.diagnose.propagation import Propagation
from probeboard.analysis.measure.tokens import TokenErrors, TokenLine
from probeboard.trace.arrays import ABSENT, Array, Ints

_REMEMBERED = 8  # values, among which a token's error may have come from any
_LEAST = 1e-3  # in float32 the tensor's own bound sees far less than this
# Times the error that the token had lately, or that the others have.
_ONE_TOKEN, _MANY_TOKENS = 8.0, 4.0
_FEWEST_IN_GROUP = 4


def token_alarm(errors: Propagation, bounds: Bounds, before: int) -> Alarm | None:
    """The first, if it comes before the row `before`. Attention then spreads it to other tokens."""
    rows, tokens = errors.rows, errors.rows.measures.tokens
    if tokens is None or errors.drift.is_trained or rows.is_substituted.any():
        return None
    # A flipped choice changes a few tokens wholly.
    is_tested = np.append(errors.judged & ~errors.choices.after_flip, False)
    found = []
    for line, token, error, limit in _excesses(tokens):
        row = tokens.row(line, token)
        if row < before and is_tested[row] and error > max(bounds.value[row], _LEAST):
            limit = max(limit * rows.measures.scale[row], bounds.value[row])
            found.append(Alarm(row, Sign.TOKENS, error, float(limit), "worst_token"))
    return min(found, key=lambda alarm: alarm.row, default=None)


def _excesses(tokens: TokenErrors) -> Iterator[tuple[TokenLine, int, float, float]]:
    """With one token that shows each, the error, and what a healthy run stays under."""
    groups = [np.arange(len(tokens.position)), np.flatnonzero(tokens.is_decoded)]
    recent: deque[Array] = deque(maxlen=_REMEMBERED)
    for line in tokens.lines:
        if line.is_repeat:
            continue
        error = np.where(np.isfinite(line.error), line.error, 0)
        if recent and len(measured := line.error[np.isfinite(line.error)]):
            lately = np.max(recent, axis=0)
            roughness = (1 + 4 / math.sqrt(line.size)) / 2
            limit = _ONE_TOKEN * roughness * np.maximum(lately, np.median(measured))
            if len(beyond := np.flatnonzero(error > np.maximum(limit, _LEAST))):
                token = int(beyond[np.lexsort((-error[beyond], tokens.of_pass[beyond]))[0]])
                yield line, token, float(error[token]), float(limit[token])
            for group in groups:
                yield from _of_group(line, group[np.isfinite(line.error[group])], lately)
        recent.append(error)


def _of_group(
    line: TokenLine, group: Ints, lately: Array
) -> Iterator[tuple[TokenLine, int, float, float]]:
    if len(group) >= _FEWEST_IN_GROUP and line.rows.max() != ABSENT:
        error, limit = (
            float(np.median(line.error[group])),
            _MANY_TOKENS * float(np.median(lately[group])),
        )
        if error > limit:
            yield line, int(group[np.argmax(line.error[group] >= error)]), error, limit
