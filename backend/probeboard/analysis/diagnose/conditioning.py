"""By how much a healthy call can enlarge the relative errors that it is given.

Mostly this is cancellation: a sum is as exact as its terms, however small it comes out.
"""

import math

import numpy as np

from probeboard.analysis.diagnose.rows import Rows
from probeboard.core.operators import Family, Trait
from probeboard.trace import MAX, MIN, CallKind, SlotForm, dtypes
from probeboard.trace.arrays import Bools, Floats, Ints, take

_CHANNEL_GAIN = 4.0  # each channel has a mean and a spread of its own, which no statistic shows
_POWER_GAIN = 2.5  # models square and cube
_MAX_GAIN = 1e12


class Conditioning:
    """Every column is by row."""

    def __init__(self, rows: Rows, is_trained: bool) -> None:
        self._rows, self._is_trained = rows, is_trained
        values = rows.is_float & rows.paired
        self._inputs, self._outputs = values & ~rows.is_output, values & rows.is_output
        self._node_input = rows.most_by_node(rows.magnitude, self._inputs)
        self._node_output = rows.most_by_node(rows.magnitude, self._outputs)
        # A backward kernel that is recorded with all of its inputs is like any other operator.
        is_explicit = (rows.kind == CallKind.OPERATOR) & (rows.node_forward[rows.node] < 0)
        is_explicit &= np.isin(rows.family, (Family.SUM, Family.CONTRACTION))
        self.node_length = self._lengths()
        terms = np.where(
            rows.is_backward & ~is_explicit, self._backward_terms(), self._forward_terms()
        )
        self.cancellation = _at_least_one(np.where(rows.is_output, terms, 0) / rows.magnitude)
        # Near 1 where a product far outgrows random terms, as logits with a common offset do.
        is_product = rows.is_computed & (rows.family == Family.CONTRACTION) & (terms > 0)
        self.coherence = np.where(is_product, np.clip(1 - (terms / rows.magnitude) ** 2, 0, 1), 0)
        self.gain: Floats = self.cancellation * _at_least_one(self._sensitivity() * rows.is_output)
        self.underflow = _at_least_one(self._underflow())

    def _forward_terms(self) -> Floats:
        """The size that each output would have if nothing in it cancelled."""
        rows = self._rows
        family, node = rows.node_family, rows.node
        slope_one = np.isin(family, (Family.SUM, Family.SMOOTH, Family.KINKED))
        terms = np.where(slope_one, self._node_input, 0.0)
        count = rows.most_by_node(rows.size, self._inputs)
        count /= np.maximum(rows.most_by_node(rows.size, self._outputs), 1)
        adds_up = rows.node_has(Trait.ADDS_UP)
        terms *= np.where(adds_up, np.sqrt(count), 1)
        # An activation that shrinks its input is flat for most elements, and stops their errors.
        is_activation = slope_one & (family != Family.SUM) & (count == 1)
        terms = np.where(is_activation, np.sqrt(terms * self._node_output), terms)
        # A norm's weight may mute the few channels that are large, and so bring out the others.
        by_token = rows.node_has(Trait.PER_TOKEN)
        weights = rows.most_by_node(rows.magnitude, self._inputs & rows.is_parameter)
        terms = np.where(by_token, weights, terms)

        factors = self._inputs & (rows.family == Family.CONTRACTION)
        factors &= rows.by_form(lambda form: len(form.shape) > 1, bool)
        logarithms = np.bincount(node[factors], np.log(rows.magnitude[factors]), rows.nodes)
        products = np.exp(logarithms) * np.sqrt(self.node_length)
        is_product = np.bincount(node[factors], minlength=rows.nodes) == 2
        by_row: Floats = np.where(is_product, products, terms)[node]
        return by_row

    def _lengths(self) -> Floats:
        """By node, how many products a contraction adds up for each element of its result."""
        rows = self._rows
        factors = np.flatnonzero(self._inputs & (rows.family == Family.CONTRACTION))
        last_axis = rows.by_form(lambda f: f.shape[-1] if len(f.shape) > 1 else 0, np.float64)
        factors = factors[last_axis[factors] > 0]
        length, of_kernel = np.ones(rows.nodes), np.ones(rows.nodes)
        length[rows.node[factors[::-1]]] = last_axis[factors[::-1]]  # of the first factor
        of_kernel[rows.node[factors]] = rows.by_form(_fan_in, np.float64)[factors]  # of the second
        convolves = rows.node_has(Trait.CONVOLVES)
        has_kernel = rows.any_by_node(self._inputs & rows.is_parameter & (rows.axes > 2))
        return np.where(convolves & has_kernel, of_kernel, length)

    def _backward_terms(self) -> Floats:
        """The gradient that random values, as large as those that arrived, would have given.

        A call that makes Y from X has a Jacobian whose norm is about |Y| / rms(X).
        """
        rows = self._rows
        is_gradients = rows.node_kind == CallKind.GRADIENTS
        call = np.where(is_gradients, rows.node_parent, np.arange(rows.nodes))[rows.node]
        forward = rows.node_forward[rows.node]
        arriving = take(self._node_input, call, 0.0)
        count = take(rows.most_by_node(rows.size, self._inputs), call, 0.0) / rows.size
        result = take(self._node_output, forward, 0.0)
        operand = self._operand_magnitude(forward)
        family = take(rows.node_family, np.where(forward < 0, call, forward), Family.UNKNOWN)
        is_broadcast = (rows.axes <= 1) & (count > 1)
        slope = np.select(
            [
                np.isin(family, (Family.SUM, Family.MOVE, Family.COPY)),
                family == Family.EXPONENTIAL,
                is_broadcast,
            ],
            [1.0, np.minimum(result, 1), result / np.maximum(operand, result)],
            result / operand,
        )
        # Errors that every place shares, such as a weight's, add up faster than random ones.
        growth = count ** np.where(is_broadcast, 0.75, 0.5) * np.where(count > 1, 1.5, 1)
        mixes = np.isin(family, (Family.CONTRACTION, Family.NORMALISATION, Family.ATTENTION))
        mixes |= (count > 1) | (count == 1) & (family == Family.EXPONENTIAL)
        terms = np.where(mixes & np.isfinite(slope), arriving * growth * slope, 0.0)
        # A token's scale gets the gradient times the token, summed over channels that may cancel.
        is_scale = (family == Family.PRODUCT) & (count > 1)
        is_scale &= rows.by_form(lambda form: form.shape[-1:] == (1,), bool)
        of_scale = arriving * np.sqrt(count) * take(self._node_input, forward, 0.0)
        terms = np.where(is_scale, np.maximum(terms, of_scale), terms)
        # A bias is summed over the same places as its weight, whose terms are of a like size.
        beside = np.where(is_broadcast | (arriving == 0), self._node_output[rows.node], 0.0)
        return np.maximum(terms, np.where(is_gradients[rows.node] | (forward < 0), beside, 0.0))

    def _operand_magnitude(self, forward: Ints) -> Floats:
        """Of the input of the forward call that has as many elements as this row."""
        rows = self._rows
        operands = np.flatnonzero(self._inputs & ~rows.is_backward)
        gradients = np.flatnonzero(self._outputs & rows.is_backward)
        size = rows.size.astype(np.int64) % (1 << 32)
        have = rows.node[operands].astype(np.int64) << 32 | size[operands]
        keys, number = np.unique(have, return_inverse=True)
        largest = np.zeros(len(keys) + 1)
        np.maximum.at(largest, number, rows.magnitude[operands])
        wanted = forward[gradients].astype(np.int64) << 32 | size[gradients]
        place = np.searchsorted(keys, wanted)
        found = np.append(keys, 0)[place] == wanted
        magnitude = np.full(len(rows.node), np.nan)
        magnitude[gradients[found]] = largest[place[found]]
        return magnitude

    def _sensitivity(self) -> Floats:
        """Some functions answer to the absolute error of their input, or to that of a difference.

        Their gradients do so too.
        """
        rows = self._rows
        family, largest = rows.node_family, self._node_input
        data: Bools = self._inputs & ~rows.is_parameter & (rows.size > 1)
        by_channel = _CHANNEL_GAIN * rows.node_has(Trait.PER_CHANNEL)
        peak = rows.most_by_node(rows.statistic(MAX)[1], self._outputs)
        gain = np.select(
            [
                family == Family.PERIODIC,
                family == Family.EXPONENTIAL,
                family == Family.ATTENTION,
                family == Family.DISTANCE,
                family == Family.NORMALISATION,
                family == Family.MOVE,
                rows.node_has(Trait.POWER),
            ],
            [
                largest,
                np.fmax(largest, np.log(peak)) / 2,  # the largest exponent decides the result
                largest**2 / 3,
                largest / np.sqrt(self._node_output),
                np.maximum(rows.most_by_node(rows.flatness, data & (rows.axes > 1)), by_channel),
                self._selectivity(),
                _POWER_GAIN,
            ],
            1.0,
        )
        of_forward = np.select([family == Family.SMOOTH, family == Family.MOVE], [largest, 1], gain)
        gain = np.where(rows.node_forward < 0, gain, take(of_forward, rows.node_forward, 1.0))
        gain[(rows.node_forward < 0) & rows.any_by_node(rows.is_backward)] = 1
        by_row: Floats = gain[rows.node]
        return by_row

    def _selectivity(self) -> Floats:
        """By node. The part that is picked may hold more than its share of the error.

        It can hold all of it where the rows of a table that are looked up are the ones updated.
        """
        rows = self._rows
        norm = rows.norm
        ratio = rows.most_by_node(norm, self._inputs) / rows.most_by_node(norm, self._outputs)
        is_updated = rows.any_by_node(rows.is_parameter) & self._is_trained
        # Many ids from a narrow range pick the same rows again, and their errors with them.
        span = rows.statistic(MAX)[1] - rows.statistic(MIN)[1] + 1
        ids = rows.is_discrete & rows.paired & ~rows.is_output
        repeats = np.fmax(rows.most_by_node(rows.size / span, ids), 1)
        return np.where(is_updated, ratio * np.sqrt(repeats), np.sqrt(ratio))

    def _underflow(self) -> Floats:
        """Below its smallest normal number, a dtype rounds to a fixed step."""
        rows = self._rows
        steps = (
            take(run.trace.slots.by_form(_smallest_step, float), run.slot, 0) for run in rows.runs
        )
        step = np.maximum(*steps)
        # Under autocast a gradient is computed in its call's narrowest dtype, and then widened.
        of_call = rows.most_by_node(step, rows.is_float)
        step = np.where(rows.is_output, of_call[rows.node], step) / rows.measures.scale
        roundoff = np.where(
            rows.is_output,
            rows.most_by_node(rows.roundoff, rows.is_float)[rows.node],
            rows.roundoff,
        )
        ratio: Floats = step / roundoff / rows.magnitude
        return ratio


def _fan_in(form: SlotForm) -> int:
    return math.prod(form.shape[1:])


def _smallest_step(form: SlotForm) -> float:
    return dtypes.float_format(form.dtype).smallest


def _at_least_one(ratio: Floats) -> Floats:
    return np.clip(np.where(np.isfinite(ratio), ratio, 1.0), 1, _MAX_GAIN)
