"""Decides whether each tensor's pieces are replicas, shards or partial sums, and at what scale."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from probeboard.analysis.layout import values
from probeboard.analysis.layout.accumulator import DATA, MICRO, MODEL, GridCoord
from probeboard.analysis.layout.ordering import Arrangement, Arranger, Contribution, gather
from probeboard.analysis.layout.shard_view import ShardView, layout_specific
from probeboard.analysis.layout.sharded_tensor import ShardedTensor
from probeboard.analysis.layout.sharding import cut
from probeboard.core.errors import InputError
from probeboard.core.warnings import warning_of
from probeboard.trace import MAX, MEAN, NORM, CallKind
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints

_SAME_ORDER = 0.1  # sketches of the same values in another order are about 1.4 apart
_ROWS_TO_ASK = 32
_NEAR = 0.1
_JOINING_ROUNDOFF = 1e-12


@dataclass(frozen=True)
class TensorPlan:
    """How to join each pair of tensors. Every column is by row, and tuples are (target, golden)."""

    views: tuple[ShardView, ShardView]  # with each row's split
    is_joined: Bools  # the others are left unchecked
    is_summed: Bools  # its pieces are partial sums
    piece: Ints  # the replica that stands for all, or ABSENT
    factor: Floats  # what the target's value is multiplied by
    scale: float  # that factor for the gradients of activations
    factors: "ScaleFactors"  # all that the two layouts could explain
    tolerance: float
    values: tuple[Array, Array]  # the wholes' statistics and sketches, which showed all this
    arrangements: dict[int, tuple[Arrangement, Arrangement]]
    sharded: dict[int, tuple[ShardedTensor, ShardedTensor]]  # they load nothing until asked
    unreadable: list[str]

    @property
    def ours(self) -> ShardView:
        return self.views[0]

    @property
    def theirs(self) -> ShardView:
        return self.views[1]


def plan_tensors(ours: ShardView, theirs: ShardView, is_alike: Bools) -> TensorPlan:
    """`is_alike` marks the rows of calls that both runs give the same arguments."""
    found = _Inference(ours, theirs, is_alike)
    return TensorPlan(
        views=found.views,
        is_joined=found.is_joined,
        is_summed=found.is_summed,
        piece=found.piece,
        factor=found.factor,
        scale=found.scale,
        factors=found.factors,
        tolerance=found.tolerance,
        values=found.values,
        arrangements=found.arranger.found,
        sharded=found.sharded,
        unreadable=found.unreadable,
    )


class _Inference:
    """Tries each reading of the pieces against the other run's value."""

    @np.errstate(all="ignore")
    def __init__(self, ours: ShardView, theirs: ShardView, is_alike: Bools) -> None:
        self.views = self.ours, self.theirs = ours, theirs
        self._ties = cut(ours, theirs)
        self.tolerance = max(ours.run.tolerance, theirs.run.tolerance)
        self.factors = ScaleFactors(ours.accumulator.grid, theirs.accumulator.grid)
        self.arranger = Arranger()
        self.unreadable: list[str] = []
        self._is_exact = ours.has_whole_sketch() & theirs.has_whole_sketch()

        plain, golden = ours.plain(), theirs.plain()
        is_flowing = ours.is_backward & ours.is_float & (ours.size > 1) & ~ours.is_state
        is_flowing &= ~(ours.overlaps | theirs.overlaps).any(axis=1) & ~ours.is_gradient
        by_norm = golden["statistics"][:, NORM] / plain["statistics"][:, NORM]
        is_flowing &= (ours.size == theirs.size) & ~ours.is_in_custom_backward
        typical = _typical(by_norm[is_flowing])  # with any loss scale
        self.scale = self.factors.of_backward(typical)
        is_saved = np.abs(np.log(by_norm)) < np.abs(np.log(by_norm / typical))
        is_saved &= ours.is_in_custom_backward
        is_scaled = ours.is_backward & ours.is_float & ~ours.is_state & ~is_saved
        self.factor = np.where(is_scaled, self.scale, 1.0)
        self.values = values.scaled(plain, self.factor), golden
        self.piece = np.where(ours.parts == 1, ours.accumulator.first_piece[ours.slots], ABSENT)

        one_agrees = self._take_worst_copies()
        must_add = (ours.kind == CallKind.GRADIENTS) | ours.is_state & ours.is_declared_partial
        must_add |= (
            ours.contracts & (ours.kind == CallKind.OPERATOR) & ours.is_partial_sum & is_alike
        )
        self.is_summed = self._take_sums(must_add)
        self._drop_misplaced_sketches(*self.values)
        error = values.distance(self.values[0], self.values[1], ours.size)
        # Integers that agree must do so exactly, or they would pass for a near-tie that flipped.
        is_equal = ~ours.is_float & (error < _JOINING_ROUNDOFF) & (self.piece == ABSENT)
        self.values[0][is_equal] = self.values[1][is_equal]
        is_strict = self._is_strict(one_agrees, must_add & self.is_summed)
        self.is_joined: Bools = np.array([*map(bool, self._ties)], bool)
        is_padded = ours.is_padded | theirs.is_padded
        self.is_joined &= is_strict | is_padded | (error <= self.tolerance)
        self.sharded = self._arrange(is_strict)
        is_arranged = np.isin(np.arange(len(error)), list(self.sharded))
        self.is_joined &= is_arranged | ~(is_padded | self.is_summed & np.isnan(error))
        for side, view in enumerate(self.views):
            for row in np.flatnonzero(view.is_padded & is_arranged).tolist():
                _fill_statistics(self.values[side][row], self.sharded[row][side])

    def _take_worst_copies(self) -> Bools:
        """Return where one copy agrees with the golden run, which shows that all should."""
        ours = self.ours
        furthest = values.scaled(ours.accumulator.furthest[ours.slots], self.factor)
        near, far = (
            values.distance(one, self.values[1], ours.size) for one in (self.values[0], furthest)
        )
        is_copied = (ours.parts == 1) & ~ours.is_padded & ~self.theirs.is_padded
        worse = is_copied & (far > near)
        self.values[0][worse] = furthest[worse]
        self.piece[worse] = ours.accumulator.furthest_piece[ours.slots[worse]]
        agrees: Bools = is_copied & (np.fmin(near, far) <= self.tolerance)
        return agrees

    def _take_sums(self, must_add: Bools) -> Bools:
        """Where pieces may be terms, and either add up to the other run's value or have to."""
        ours, theirs = self.views
        has_terms = ours.adds_up | theirs.adds_up
        # A gradient that is the same on every rank may still be each rank's own term.
        is_open = ours.is_backward & (ours.is_gradient | (ours.size == 1)) & self._shares_data()
        rows = np.flatnonzero(has_terms | is_open)
        mine, its = (self._sums(view, rows) for view in self.views)
        for summed, other, view in ((mine, its, ours), (its, mine, theirs)):
            # Both sketches are off by the same factor if the values agree.
            correction = np.nan_to_num(
                other["plain_norm"] / values.sketch_norms(other), nan=1, posinf=1
            )
            estimated = view.adds_up[rows] & ~summed["known"][:, NORM]
            summed["plain_norm"][estimated] *= correction[estimated]
            summed["statistics"][estimated, NORM] = summed["plain_norm"][estimated]
        is_fixed = (ours.kind == CallKind.GRADIENTS) & _is_over_data(ours) & _is_over_data(theirs)
        factor = np.where(is_fixed[rows], self.scale, self.factors.nearest(values.ratio(mine, its)))
        mine = values.scaled(mine, factor)
        self._drop_misplaced_sketches(mine, its, rows)
        agrees = values.distance(mine, its, ours.size[rows]) <= self.tolerance
        taken = agrees | must_add[rows] & (has_terms[rows] | ~ours.overlaps[rows].any(axis=1))
        rows = rows[taken]
        self.values[0][rows], self.values[1][rows], self.factor[rows] = (
            mine[taken],
            its[taken],
            factor[taken],
        )
        self.piece[rows] = np.where(
            ours.adds_up[rows] | (ours.parts[rows] > 1),
            ABSENT,
            ours.accumulator.first_piece[ours.slots[rows]],
        )
        return np.isin(np.arange(len(must_add)), rows) & has_terms

    def _sums(self, view: ShardView, rows: Array) -> Array:
        """With statistics from saved tensors, where no sketch will do."""
        sums, adds = view.plain()[rows], view.adds_up[rows]
        slots, weights = view.slots[rows[adds]], 1 / view.copies[rows[adds]]
        sums[adds] = values.scaled(view.accumulator.summed(slots, view.parts[rows[adds]]), weights)
        sums[view.is_padded[rows]] = values.unknown(1)
        lacking = adds & ~(self._is_exact[rows] & values.has_sketch(sums)) & ~sums["known"][:, MAX]
        for at in np.flatnonzero(lacking).tolist() if view.accumulator.saved else ():
            row = int(rows[at])
            share = Contribution(view, ABSENT, 1 / view.copies[row])
            if sharded := gather(share, row, Arrangement(view.splits[row])):
                _fill_statistics(sums[at], sharded)
        return sums

    def _drop_misplaced_sketches(
        self, ours: Array, theirs: Array, rows: Array | slice = slice(None)
    ) -> None:
        """Shards' sketches still compare if both runs cut alike, and that shows in the distance."""
        size, statistics = self.ours.size[rows], theirs["statistics"]
        spread = np.sqrt(theirs["plain_norm"] ** 2 - np.nan_to_num(size * statistics[:, MEAN] ** 2))
        apart = np.linalg.norm(ours["sketch"] - theirs["sketch"], axis=1)
        misplaced = ~self._is_exact[rows] & ~(apart < _SAME_ORDER * spread)
        ours["sketch"][misplaced] = theirs["sketch"][misplaced] = np.nan

    def _shares_data(self) -> bool:
        return any(
            view.accumulator.grid[DATA] * view.accumulator.grid[MICRO] > 1 for view in self.views
        )

    def _is_strict(self, one_agrees: Bools, has_to_add: Bools) -> Bools:
        """Where a difference is a fault. Elsewhere a value is compared only if it agrees."""
        ours, theirs = self.views
        is_term = (
            ours.is_partial_sum | ours.is_gradient | theirs.is_partial_sum | theirs.is_gradient
        )
        is_term |= ours.is_partial_sum_gradient | theirs.is_partial_sum_gradient
        is_outline = (ours.kind != CallKind.OPERATOR) | one_agrees & ours.is_float
        must_agree = ours.is_state & ~self.is_summed | ~is_term & is_outline & (ours.size > 1)
        overlaps = (ours.overlaps | theirs.overlaps).any(axis=1)
        strict = ~overlaps | must_agree | ours.is_unreduced | has_to_add
        if (
            ours.accumulator.grid[:MODEL] != theirs.accumulator.grid[:MODEL]
        ):  # a count or a loss of its own data
            strict &= (ours.size > 1) | ours.is_state | has_to_add
        if any(view.run.survey.absent for view in self.views):
            strict &= ~overlaps | ours.is_state & one_agrees
        is_strict: Bools = strict & ~layout_specific(ours) & ~layout_specific(theirs)
        return is_strict

    def _arrange(self, is_strict: Bools) -> dict[int, tuple[ShardedTensor, ShardedTensor]]:
        ours, theirs = self.views
        sharded: dict[int, tuple[ShardedTensor, ShardedTensor]] = {}
        if not (ours.accumulator.saved and theirs.accumulator.saved):
            return sharded
        for row in np.flatnonzero(
            self.is_joined & ~ours.is_unordered & ~theirs.is_unordered
        ).tolist():
            shares = (
                self._share(ours, row, self.piece[row], self.factor[row]),
                self._share(theirs, row, theirs.accumulator.first_piece[theirs.slots[row]], 1.0),
            )
            try:
                found = self.arranger.arrange(
                    row, shares, self._ties[row], must_fit=not is_strict[row]
                )
            except InputError as error:
                self.unreadable.append(warning_of(error))
            else:
                sharded |= {row: found} if found else {}
        return sharded

    def _share(self, view: ShardView, row: int, piece: int, factor: float) -> Contribution:
        if self.is_summed[row] and view.adds_up[row]:
            return Contribution(view, ABSENT, factor / view.copies[row])
        if view.parts[row] == 1:
            return Contribution(view, piece, factor)
        return Contribution(view, ABSENT, factor * view.parts[row] / view.count[row])


def _is_over_data(view: ShardView) -> Bools:
    """Whether each rank and micro step with data of its own gave a term, and nothing else did."""
    data = [DATA, MICRO]
    found: Bools = (view.overlaps[:, data] | (view.extents[:, data] == 1)).all(axis=1)
    return found & ~view.overlaps[:, MODEL]


def _fill_statistics(value: Array, sharded: ShardedTensor) -> None:
    try:
        whole = np.real(sharded.whole()).astype(np.float64)
    except InputError:  # reported when the tensors are arranged
        return
    value["statistics"] = whole.max(), whole.min(), whole.mean(), np.linalg.norm(whole)
    value["known"], value["plain_norm"] = True, value["statistics"][NORM]


class ScaleFactors:
    """What a healthy value may be multiplied by, since ranks may sum or average their terms."""

    def __init__(self, ours: GridCoord, theirs: GridCoord) -> None:
        ratios = np.array([a / b for a in _products(theirs) for b in _products(ours)])
        self.allowed = np.unique([ratios, 1 / ratios])
        self._usual = theirs[DATA] / ours[DATA]  # each rank's loss is a mean over its own batch

    @np.errstate(all="ignore")
    def nearest(self, ratios: Floats) -> Floats:
        apart = np.abs(np.log(np.nan_to_num(ratios, nan=1, posinf=1)[:, None] / self.allowed))
        nearest: Floats = self.allowed[apart.argmin(axis=1)]
        return nearest

    def of_backward(self, ratio: float) -> float:
        nearest = float(self.nearest(np.array([ratio]))[0])
        return nearest if abs(ratio / nearest - 1) < _NEAR else self._usual


def _typical(ratios: Floats) -> float:
    """Of the first gradients to be made. NaN if there are none."""
    first = ratios[np.isfinite(ratios) & (ratios > 0)][:_ROWS_TO_ASK]
    return float(np.median(first)) if len(first) else np.nan


def _products(grid: GridCoord) -> set[int]:
    return {a * b * c for a, b, c in product(*({1, extent} for extent in grid))}
