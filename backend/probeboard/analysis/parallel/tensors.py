"""Joins both runs' pieces of each pair of tensors into two wholes that can be compared."""

import numpy as np

from probeboard.analysis.parallel import values
from probeboard.analysis.parallel.arrange import Arrangement, Arranger, Share, mosaic_of
from probeboard.analysis.parallel.cutting import cut
from probeboard.analysis.parallel.exemptions import layout_specific
from probeboard.analysis.parallel.factors import Factors
from probeboard.analysis.parallel.hands import Hand
from probeboard.analysis.parallel.mosaic import Mosaic
from probeboard.analysis.parallel.pile import DATA, MICRO, MODEL
from probeboard.core.errors import InputError
from probeboard.core.warnings import warning_of
from probeboard.trace import MAX, MEAN, NORM, CallKind
from probeboard.trace.arrays import ABSENT, Array, Bools

_SAME_ORDER = 0.1  # sketches of the same values in another order are about 1.4 apart


class JoinedTensors:
    """Every column is by row. `is_alike` marks calls that both runs give the same arguments."""

    @np.errstate(all="ignore")
    def __init__(self, ours: Hand, theirs: Hand, is_alike: Bools) -> None:
        self.hands = self.ours, self.theirs = ours, theirs
        self._ties = cut(ours, theirs)
        self.tolerance = max(ours.team.tolerance, theirs.team.tolerance)
        self.factors = Factors(ours.pile.grid, theirs.pile.grid)
        self.arranger = Arranger()
        self.unreadable: list[str] = []
        self._is_exact = ours.has_whole_sketch() & theirs.has_whole_sketch()

        plain, golden = ours.plain(), theirs.plain()
        is_flowing = ours.is_backward & ours.is_float & (ours.size > 1) & ~ours.is_state
        is_flowing &= ~(ours.overlaps | theirs.overlaps).any(axis=1) & ~ours.is_gradient
        by_norm = golden["statistics"][:, NORM] / plain["statistics"][:, NORM]
        self.scale = self.factors.of_backward(by_norm[is_flowing & (ours.size == theirs.size)])
        self.factor = np.where(ours.is_backward & ours.is_float & ~ours.is_state, self.scale, 1.0)
        self.values = [values.scaled(plain, self.factor), golden]
        self.piece = np.where(ours.parts == 1, ours.pile.first_piece[ours.slots], ABSENT)

        one_agrees = self._take_worst_copies()
        must_add = (ours.kind == CallKind.GRADIENTS) | ours.is_state & ours.is_declared_partial
        must_add |= ours.contracts & (ours.kind == CallKind.OPERATOR) & ours.is_awaited & is_alike
        self.is_summed = self._take_sums(must_add)
        self._drop_misplaced_sketches(*self.values)
        error = values.distance(self.values[0], self.values[1], ours.size)
        is_strict = self._is_strict(one_agrees, must_add & self.is_summed)
        self.is_joined: Bools = np.array([*map(bool, self._ties)], bool)
        is_padded = ours.is_padded | theirs.is_padded
        self.is_joined &= is_strict | is_padded | (error <= self.tolerance)
        self.mosaics = self._arrange(is_strict)
        is_arranged = np.isin(np.arange(len(error)), list(self.mosaics))
        self.is_joined &= is_arranged | ~(is_padded | self.is_summed & np.isnan(error))
        for side, hand in enumerate(self.hands):
            for row in np.flatnonzero(hand.is_padded & is_arranged).tolist():
                _fill_statistics(self.values[side][row], self.mosaics[row][side])

    def _take_worst_copies(self) -> Bools:
        """Return where one copy agrees with the golden run, which shows that all should."""
        ours = self.ours
        furthest = values.scaled(ours.pile.furthest[ours.slots], self.factor)
        near, far = (
            values.distance(one, self.values[1], ours.size) for one in (self.values[0], furthest)
        )
        is_copied = (ours.parts == 1) & ~ours.is_padded & ~self.theirs.is_padded
        worse = is_copied & (far > near)
        self.values[0][worse] = furthest[worse]
        self.piece[worse] = ours.pile.furthest_piece[ours.slots[worse]]
        agrees: Bools = is_copied & (np.fmin(near, far) <= self.tolerance)
        return agrees

    def _take_sums(self, must_add: Bools) -> Bools:
        """Where pieces may be terms, and either add up to the other run's value or have to."""
        ours, theirs = self.hands
        has_terms = ours.adds_up | theirs.adds_up
        # A gradient that is the same on every rank may still be each rank's own term.
        is_open = ours.is_backward & (ours.is_gradient | (ours.size == 1)) & self._shares_data()
        rows = np.flatnonzero(has_terms | is_open)
        mine, its = (self._sums(hand, rows) for hand in self.hands)
        for summed, other, hand in ((mine, its, ours), (its, mine, theirs)):
            # Both sketches are off by the same factor if the values agree.
            correction = np.nan_to_num(
                other["plain_norm"] / values.sketch_norms(other), nan=1, posinf=1
            )
            estimated = hand.adds_up[rows] & ~summed["known"][:, NORM]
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
            ours.pile.first_piece[ours.slots[rows]],
        )
        return np.isin(np.arange(len(must_add)), rows) & has_terms

    def _sums(self, hand: Hand, rows: Array) -> Array:
        """With statistics from saved tensors, where no sketch will do."""
        sums, adds = hand.plain()[rows], hand.adds_up[rows]
        slots, weights = hand.slots[rows[adds]], 1 / hand.copies[rows[adds]]
        sums[adds] = values.scaled(hand.pile.summed(slots, hand.parts[rows[adds]]), weights)
        sums[hand.is_padded[rows]] = values.unknown(1)
        lacking = adds & ~(self._is_exact[rows] & values.has_sketch(sums)) & ~sums["known"][:, MAX]
        for at in np.flatnonzero(lacking).tolist() if hand.pile.saved else ():
            row = int(rows[at])
            share = Share(hand, ABSENT, 1 / hand.copies[row])
            if mosaic := mosaic_of(share, row, Arrangement(hand.splits[row])):
                _fill_statistics(sums[at], mosaic)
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
        return any(hand.pile.grid[DATA] * hand.pile.grid[MICRO] > 1 for hand in self.hands)

    def _is_strict(self, one_agrees: Bools, has_to_add: Bools) -> Bools:
        """Where a difference is a fault. Elsewhere a value is compared only if it agrees."""
        ours, theirs = self.hands
        is_term = ours.is_awaited | ours.is_gradient | theirs.is_awaited | theirs.is_gradient
        is_term |= ours.serves_a_term | theirs.serves_a_term
        is_outline = (ours.kind != CallKind.OPERATOR) | one_agrees & ours.is_float
        must_agree = ours.is_state & ~self.is_summed | ~is_term & is_outline & (ours.size > 1)
        overlaps = (ours.overlaps | theirs.overlaps).any(axis=1)
        strict = ~overlaps | must_agree | ours.is_unreduced | has_to_add
        if ours.pile.grid[:MODEL] != theirs.pile.grid[:MODEL]:  # a count or a loss of its own data
            strict &= (ours.size > 1) | ours.is_state | has_to_add
        if any(hand.team.surveyed.absent for hand in self.hands):
            strict &= ~overlaps | ours.is_state & one_agrees
        is_strict: Bools = strict & ~layout_specific(ours) & ~layout_specific(theirs)
        return is_strict

    def _arrange(self, is_strict: Bools) -> dict[int, tuple[Mosaic, Mosaic]]:
        ours, theirs = self.hands
        mosaics: dict[int, tuple[Mosaic, Mosaic]] = {}
        if not (ours.pile.saved and theirs.pile.saved):
            return mosaics
        for row in np.flatnonzero(self.is_joined & ~ours.is_jumbled & ~theirs.is_jumbled).tolist():
            shares = (
                self._share(ours, row, self.piece[row], self.factor[row]),
                self._share(theirs, row, theirs.pile.first_piece[theirs.slots[row]], 1.0),
            )
            try:
                found = self.arranger.arrange(
                    row, shares, self._ties[row], must_fit=not is_strict[row]
                )
            except InputError as error:
                self.unreadable.append(warning_of(error))
            else:
                mosaics |= {row: found} if found else {}
        return mosaics

    def _share(self, hand: Hand, row: int, piece: int, factor: float) -> Share:
        if self.is_summed[row] and hand.adds_up[row]:
            return Share(hand, ABSENT, factor / hand.copies[row])
        if hand.parts[row] == 1:
            return Share(hand, piece, factor)
        return Share(hand, ABSENT, factor * hand.parts[row] / hand.count[row])


def _is_over_data(hand: Hand) -> Bools:
    """Whether each rank and micro step with data of its own gave a term, and nothing else did."""
    data = [DATA, MICRO]
    found: Bools = (hand.overlaps[:, data] | (hand.extents[:, data] == 1)).all(axis=1)
    return found & ~hand.overlaps[:, MODEL]


def _fill_statistics(value: Array, mosaic: Mosaic) -> None:
    try:
        whole = np.real(mosaic.whole()).astype(np.float64)
    except InputError:  # reported when the tensors are arranged
        return
    value["statistics"] = whole.max(), whole.min(), whole.mean(), np.linalg.norm(whole)
    value["known"], value["plain_norm"] = True, value["statistics"][NORM]
