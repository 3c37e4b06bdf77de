"""One error for each token of a value, from the two runs' token sketches."""

from dataclasses import dataclass

import numpy as np

from probeboard.trace.arrays import Array, Bools, Ints


@dataclass(frozen=True)
class TokenLine:
    """One value of the forward pass, over all the passes of a step."""

    rows: Ints  # of the alignment, by pass
    error: Array  # by token; NaN where it was not compared
    size: int  # of the sketches. The fewer numbers, the rougher each token's estimate
    is_repeat: bool  # an earlier line holds the same values


@dataclass(frozen=True)
class TokenErrors:
    """The columns are by token."""

    lines: list[TokenLine]  # in causal order
    of_pass: Ints
    sequence: Ints
    position: Ints
    is_decoded: Bools

    def row(self, line: TokenLine, token: int) -> int:
        return int(line.rows[self.of_pass[token]])


@np.errstate(all="ignore")
def token_errors(target: Array, golden: Array) -> Array:
    """Each row is a norm and a sketch. A token that is nearly zero is held to a typical one."""
    apart = target[:, 1:] - golden[:, 1:]
    distance = np.sqrt(np.einsum("ij,ij->i", apart, apart))
    distance = np.maximum(distance, np.abs(target[:, 0] - golden[:, 0]) - 1e-6 * golden[:, 0])
    norm = np.maximum(golden[:, 0], typical_norm(golden) / 4)
    error = np.where(norm > 0, distance / norm, distance > 0)
    is_finite = np.isfinite(target[:, 0]), np.isfinite(golden[:, 0])
    flawed = np.where(is_finite[0] == is_finite[1], np.nan, np.inf)
    return np.where(is_finite[0] & is_finite[1], error, flawed).astype(np.float32)


def typical_norm(sketches: Array, quantile: float = 0.5) -> float:
    norms = sketches[np.isfinite(sketches[:, 0]) & (sketches[:, 0] > 0), 0]
    rank = int(quantile * (len(norms) - 1))
    return float(np.partition(norms, rank)[rank]) if len(norms) else 0.0
