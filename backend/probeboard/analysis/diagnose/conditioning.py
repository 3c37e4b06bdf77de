"""By how much a healthy call can enlarge the relative errors that it is given.

Mostly this is cancellation: a sum is as exact as its terms, however small it comes out.
"""

import math

import numpy as np

from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.families import Family, plain_name
from probeboard.trace import CallKind, SlotForm, dtypes
from probeboard.trace.arrays import Bools, Floats, Ints, take

_ADDS_UP = frozenset({"sum", "cumsum", "reducesum", "biasadd"})
_TOKEN_NORMS = ("layernorm", "rmsnorm")
_CHANNEL_GAIN = 4.0
_POWER_GAIN = 2.5  # models square and cube
_MAX_GAIN = 1e12


class Conditioning:
    """Every column is by row, and at least 1."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        values = facts.is_float & facts.alignment.paired
        self._inputs, self._outputs = values & ~facts.is_output, values & facts.is_output
        self._node_input = facts.most_by_node(facts.magnitude, self._inputs)
        self._node_output = facts.most_by_node(facts.magnitude, self._outputs)
        # A backward kernel that is recorded with all of its inputs is like any other operator.
        is_explicit = (facts.kind == CallKind.OPERATOR) & (facts.node_forward[facts.node] < 0)
        is_explicit &= np.isin(facts.family, (Family.SUM, Family.CONTRACTION))
        self.node_length = self._lengths()
        terms = np.where(
            facts.is_backward & ~is_explicit, self._backward_terms(), self._forward_terms()
        )
        self.cancellation = _at_least_one(np.where(facts.is_output, terms, 0) / facts.magnitude)
        self.gain: Floats = self.cancellation * _at_least_one(self._sensitivity())
        self.underflow = _at_least_one(self._underflow())

    def _forward_terms(self) -> Floats:
        """The size that each output would have if nothing in it cancelled."""
        facts = self._facts
        family, node = facts.node_family, facts.node
        slope_one = np.isin(family, (Family.SUM, Family.SMOOTH, Family.KINKED))
        terms = np.where(slope_one, self._node_input, 0.0)
        count = facts.most_by_node(facts.size, self._inputs)
        count /= np.maximum(facts.most_by_node(facts.size, self._outputs), 1)
        adds_up = facts.by_operator(lambda name: plain_name(name) in _ADDS_UP, bool)
        terms *= np.where(adds_up, np.sqrt(count), 1)
        # An activation that shrinks its input is flat for most elements, and stops their errors.
        is_activation = slope_one & (family != Family.SUM) & (count == 1)
        terms = np.where(is_activation, np.sqrt(terms * self._node_output), terms)
        # A norm's weight may mute the few channels that are large, and so bring out the others.
        by_token = facts.by_operator(lambda name: plain_name(name).endswith(_TOKEN_NORMS), bool)
        weights = facts.most_by_node(facts.magnitude, self._inputs & facts.is_parameter)
        terms = np.where(by_token, weights, terms)

        factors = self._inputs & (facts.family == Family.CONTRACTION)
        factors &= facts.by_form(lambda form: len(form.shape) > 1, bool)
        logarithms = np.bincount(node[factors], np.log(facts.magnitude[factors]), facts.nodes)
        products = np.exp(logarithms) * np.sqrt(self.node_length)
        is_product = np.bincount(node[factors], minlength=facts.nodes) == 2
        by_row: Floats = np.where(is_product, products, terms)[node]
        return by_row

    def _lengths(self) -> Floats:
        """By node, how many products a contraction adds up for each element of its result."""
        facts = self._facts
        rows = np.flatnonzero(self._inputs & (facts.family == Family.CONTRACTION))
        last_axis = facts.by_form(lambda f: f.shape[-1] if len(f.shape) > 1 else 0, np.float64)
        rows = rows[last_axis[rows] > 0]
        length, of_kernel = np.ones(facts.nodes), np.ones(facts.nodes)
        length[facts.node[rows[::-1]]] = last_axis[rows[::-1]]  # of the first factor
        of_kernel[facts.node[rows]] = facts.by_form(_fan_in, np.float64)[rows]  # of the second
        convolves = facts.by_operator(lambda name: plain_name(name).startswith("conv"), bool)
        has_kernel = facts.any_by_node(self._inputs & facts.is_parameter & (facts.axes > 2))
        return np.where(convolves & has_kernel, of_kernel, length)

    def _backward_terms(self) -> Floats:
        """The gradient that random values, as large as those that arrived, would have given.

        A call that makes Y from X has a Jacobian whose norm is about |Y| / rms(X).
        """
        facts = self._facts
        is_gradients = facts.node_kind == CallKind.GRADIENTS
        call = np.where(is_gradients, facts.alignment.parent, np.arange(facts.nodes))[facts.node]
        forward = facts.node_forward[facts.node]
        arriving = take(self._node_input, call, 0.0)
        count = take(facts.most_by_node(facts.size, self._inputs), call, 0.0) / facts.size
        result = take(self._node_output, forward, 0.0)
        operand = self._operand_magnitude(forward)
        family = take(facts.node_family, np.where(forward < 0, call, forward), Family.UNKNOWN)
        is_broadcast = (facts.axes <= 1) & (count > 1)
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
        # A bias is summed over the same places as its weight, whose terms are of a like size.
        beside = np.where(is_broadcast | (arriving == 0), self._node_output[facts.node], 0.0)
        return np.maximum(terms, np.where(is_gradients[facts.node] | (forward < 0), beside, 0.0))

    def _operand_magnitude(self, forward: Ints) -> Floats:
        """Of the input of the forward call that has as many elements as this row."""
        facts = self._facts
        operands = np.flatnonzero(self._inputs & ~facts.is_backward)
        gradients = np.flatnonzero(self._outputs & facts.is_backward)
        size = facts.size.astype(np.int64) % (1 << 32)
        have = facts.node[operands].astype(np.int64) << 32 | size[operands]
        keys, number = np.unique(have, return_inverse=True)
        largest = np.zeros(len(keys) + 1)
        np.maximum.at(largest, number, facts.magnitude[operands])
        wanted = forward[gradients].astype(np.int64) << 32 | size[gradients]
        place = np.searchsorted(keys, wanted)
        found = np.append(keys, 0)[place] == wanted
        magnitude = np.full(len(facts.node), np.nan)
        magnitude[gradients[found]] = largest[place[found]]
        return magnitude

    def _sensitivity(self) -> Floats:
        """Some functions answer to the absolute error of their input, or to that of a difference.

        Their gradients do so too.
        """
        facts = self._facts
        family, largest = facts.node_family, self._node_input
        data: Bools = self._inputs & ~facts.is_parameter & (facts.size > 1)
        # Each channel has a mean and a spread of its own, which no statistic shows.
        by_channel = _CHANNEL_GAIN * facts.by_operator(
            lambda name: "batchnorm" in plain_name(name), bool
        )
        gain = np.select(
            [
                family == Family.PERIODIC,
                family == Family.EXPONENTIAL,
                family == Family.ATTENTION,
                family == Family.DISTANCE,
                family == Family.NORMALISATION,
                family == Family.MOVE,
                facts.by_operator(lambda name: plain_name(name) in ("pow", "square"), bool),
            ],
            [
                largest,
                largest / 2,
                largest**2 / 3,
                largest / np.sqrt(self._node_output),
                np.maximum(facts.most_by_node(facts.flatness, data & (facts.axes > 1)), by_channel),
                self._selectivity(),
                _POWER_GAIN,
            ],
            1.0,
        )
        of_forward = np.select([family == Family.SMOOTH, family == Family.MOVE], [largest, 1], gain)
        gain = np.where(facts.node_forward < 0, gain, take(of_forward, facts.node_forward, 1.0))
        gain[(facts.node_forward < 0) & facts.any_by_node(facts.is_backward)] = 1
        by_row: Floats = gain[facts.node]
        return by_row

    def _selectivity(self) -> Floats:
        """By node. The part that is picked may hold more than its share of the error.

        It can hold all of it where the rows of a table that are looked up are the ones updated.
        """
        facts = self._facts
        norm = facts.magnitude * np.sqrt(facts.size)
        ratio = facts.most_by_node(norm, self._inputs) / facts.most_by_node(norm, self._outputs)
        is_updated = facts.any_by_node(facts.is_parameter) & (facts.alignment.target.step > 0)
        return np.where(is_updated, ratio, np.sqrt(ratio))

    def _underflow(self) -> Floats:
        """Below its smallest normal number, a dtype rounds to a fixed step."""
        facts = self._facts
        ours, theirs = (
            take(trace.slots.by_form(_smallest_step, np.float64), slots, 0.0)
            for trace, slots in (
                (facts.alignment.target, facts.alignment.target_slot),
                (facts.alignment.golden, facts.alignment.golden_slot),
            )
        )
        step = np.maximum(ours, theirs)
        # Under autocast a gradient is computed in its call's narrowest dtype, and then widened.
        of_call = facts.most_by_node(step, facts.is_float)
        step = np.where(facts.is_output, of_call[facts.node], step) / facts.measures.scale
        roundoff = np.where(
            facts.is_output,
            facts.most_by_node(facts.roundoff, facts.is_float)[facts.node],
            facts.roundoff,
        )
        ratio: Floats = step / roundoff / facts.magnitude
        return ratio


def _fan_in(form: SlotForm) -> int:
    return math.prod(form.shape[1:])


def _smallest_step(form: SlotForm) -> float:
    return dtypes.float_format(form.dtype).smallest


def _at_least_one(ratio: Floats) -> Floats:
    return np.clip(np.where(np.isfinite(ratio), ratio, 1.0), 1, _MAX_GAIN)
