"""What it means for the judge that the target went on with golden values. Columns are by row."""

import re

import numpy as np

from probeboard.analysis.diagnose.conditioning import Conditioning
from probeboard.analysis.diagnose.rows import COMPOUND, FLOAT32_NOISE, Rows
from probeboard.analysis.reasons.experiments import Proof
from probeboard.analysis.results import Statement
from probeboard.core.operators import Family, Trait, family_of, has_trait, layer_type
from probeboard.trace import CallKind, Phase, dtypes
from probeboard.trace.arrays import ABSENT, Bools, Floats, take

_CAST = 0.45  # of the roundoff: the root mean square error that a cast leaves
_CAST_AT_MOST = 0.75
_FEW_ROUNDINGS = 8.0
_BFLOAT16 = dtypes.float_format("bfloat16").roundoff
# In roundoffs. The layers of six pretrained models stayed under 1.2, and a GELU of 8 steps 1.4.
_ROUNDINGS = 1.8
_MOST_SLACK = 1.25  # where a few elements are most of the norm, each still rounds by so little
_LEAST_SIZE = 64
_IDS = ("0", "input_ids", "decoder_input_ids")
_UNSEEN_GAIN = 2.5
_ATTENDS = re.compile("(?i)attention|attn")
_LEAST_PEERS, _ABOVE_PEERS = 3, 2.0


def after_substitution(rows: Rows, carried: Floats) -> Floats:
    """The golden value was cast to the target's dtype, and has no other error."""
    if not rows.is_substituted.any():
        return carried
    target, golden = rows.alignment.slot_columns("roundoff", 0.0)
    return np.where(rows.is_substituted, _CAST * target * (target > golden), carried)


def swapped_away(rows: Rows) -> Bools:
    """Faulty values within a leaf module whose result was substituted. No later call gets them."""
    if not rows.is_substituted.any():
        return rows.is_substituted
    is_sealed = rows.any_by_node(rows.is_substituted & rows.is_output)
    is_sealed &= ~rows.parents_of(rows.node_kind == CallKind.MODULE)
    is_within = (is_sealed | take(is_sealed, rows.node_parent, False))[rows.node]
    faulty: Bools = is_within & (rows.error > _few_roundings(rows))
    return faulty


def _few_roundings(rows: Rows) -> Floats:
    return _FEW_ROUNDINGS * np.maximum(rows.precision, FLOAT32_NOISE)


def isolated_rows(rows: Rows, incoming: Floats) -> Bools:
    """Those of an isolated run that inherit no fault, so that an alarm there is one of its own."""
    if not rows.is_isolated_run:
        return np.zeros(len(rows), bool)
    isolated: Bools = incoming <= _few_roundings(rows)
    isolated &= (rows.phase != Phase.OPTIMIZER) & rows.is_float & ~rows.is_parameter
    return isolated


def layer_bounds(rows: Rows, conditioning: Conditioning, carried: Floats, judged: Bools) -> Floats:
    """For the results of leaf modules in 16 bits that took nothing worse than a cast; else NaN."""
    is_module = rows.node_kind == CallKind.MODULE
    is_leaf = is_module & ~rows.parents_of(is_module) & (rows.node_phase == Phase.FORWARD)
    roundoff = rows.most_by_node(rows.roundoff, rows.is_float)
    is_leaf &= (roundoff > FLOAT32_NOISE) & (roundoff <= _BFLOAT16)
    carried = np.where(
        rows.is_parameter & rows.stats_only, rows.error, carried
    )  # no better is known
    is_leaf &= rows.most_by_node(carried, ~rows.is_output) <= _CAST_AT_MOST * roundoff
    is_leaf &= ~rows.any_by_node(rows.by_form(lambda form: bool(form.quantization), bool))
    results = is_leaf[rows.node] & rows.is_output & rows.is_substituted & rows.is_float & judged
    results &= (rows.size >= _LEAST_SIZE) & ~rows.stats_only
    unit = roundoff[rows.node] * np.minimum(rows.slack, _MOST_SLACK) * conditioning.underflow

    family = rows.by_operator(lambda name: family_of(name) or family_of(layer_type(name)), np.int8)
    family = family[rows.node]
    data = rows.is_float & ~rows.is_output & ~rows.is_parameter
    is_per_channel = rows.by_operator(
        lambda name: has_trait(layer_type(name), Trait.PER_CHANNEL), bool
    )
    gain = np.select(
        [
            family == Family.CONTRACTION,
            is_per_channel[rows.node],
            family == Family.NORMALISATION,
            np.isin(family, (Family.SMOOTH, Family.KINKED)),
            np.isin(family, (Family.COPY, Family.MOVE, Family.RANDOM)),
        ],
        [
            conditioning.cancellation
            / 2,  # the estimate runs high, and the margin is not needed twice
            conditioning.gain / 2,
            rows.most_by_node(rows.flatness, data)[rows.node],
            conditioning.gain**0.25,
            1.0,
        ],
        np.nan,
    )
    bound = _ROUNDINGS * unit * np.maximum(gain, 1)
    # A class may take more steps than its name says. Its other instances tell.
    classes = rows.alignment.call_column("operator")[rows.node]
    for name in set(classes[results].tolist()):
        if (peers := results & (classes == name)).sum() >= _LEAST_PEERS:
            bound[peers] = np.maximum(bound[peers], _ABOVE_PEERS * np.median(rows.error[peers]))
    # Whatever its class, it should give what the golden run's last operator, in both, gave.
    made = rows.golden.producer
    is_handed_on = take(judged & rows.is_computed, made, False) & np.isnan(bound)
    is_handed_on &= take(rows.node_parent[rows.node], made, ABSENT) == rows.node
    handed_on = np.hypot(1.5 * take(rows.error, made, 0.0), _ROUNDINGS * unit)
    bound = np.where(results, np.where(is_handed_on, handed_on, bound), np.nan)
    is_new = judged & ~_returns_its_input(rows)
    # So should a module that, in the golden run, only hands on what another gave.
    is_relayed = rows.is_substituted & take(rows.is_substituted & is_new, made, False) & judged
    is_relayed &= (rows.roundoff > FLOAT32_NOISE) & (rows.phase == Phase.FORWARD) & ~results
    is_relayed &= (rows.size >= _LEAST_SIZE) & ~rows.stats_only
    relayed = _ROUNDINGS * _MOST_SLACK * rows.roundoff * conditioning.underflow
    # A layer that is one operator holds that operator to the same.
    makers = take(rows.node_parent[rows.node], rows.target.producer, ABSENT)
    is_whole = np.isfinite(bound) & ~is_handed_on & (makers == rows.node)
    bound[rows.target.producer[is_whole]] = bound[is_whole]
    return np.where(is_relayed, relayed, bound)


def unseen_gain(rows: Rows, judged: Bools) -> Floats:
    """For the boundary values that no pair of recorded calls made; else NaN."""
    is_seen = take(judged & ~_returns_its_input(rows), rows.golden.producer, False)
    is_layer = rows.is_computed & ~np.isin(rows.family, COMPOUND)
    is_unseen = (rows.kind == CallKind.MODULE) & rows.is_float & ~rows.is_parameter
    is_unseen &= ~is_seen & ~is_layer
    # Attention answers to the absolute error of its scores, which its projections' size sets.
    given = rows.most_by_node(
        rows.magnitude, rows.is_output & rows.is_float & (rows.phase == Phase.FORWARD)
    )
    largest = np.zeros(rows.nodes + 1)
    np.maximum.at(largest, rows.node_parent, given)
    attends = rows.by_operator(lambda name: bool(_ATTENDS.search(name)), bool)
    gain = np.maximum(_UNSEEN_GAIN, attends * largest[:-1] ** 2 / 3)
    gain = np.maximum(gain, take(gain, rows.node_forward, 0.0))
    maker = np.where(rows.is_output, rows.node, rows.node_parent[rows.node])
    return np.where(is_unseen & (maker != ABSENT), gain[maker], np.nan)


def _returns_its_input(rows: Rows) -> Bools:
    """In the golden run. Later users of that tensor seem to take it from this call, and do not."""
    value = take(rows.golden.flow.fingerprint, rows.golden.slot, ABSENT)
    place = rows.node.astype(np.int64) << 32 | value + 1
    return rows.is_output & np.isin(place, place[~rows.is_output & (value != ABSENT)])


def sampled_otherwise(rows: Rows) -> Bools:
    """The token of a decoding step, which the caller drew from golden logits that were cast."""
    if not rows.is_isolated_run:
        return np.zeros(len(rows), bool)
    is_later = (rows.node_parent == ABSENT) & (rows.alignment.call_column("micro_step") > 0)
    is_token = rows.by_form(lambda form: form.key in _IDS and form.shape[-1:] == (1,), bool)
    sampled: Bools = is_later[rows.node] & is_token & rows.is_discrete & rows.is_substituted
    return sampled & ~rows.is_output & (rows.error > 0)


def until_realigned(rows: Rows, flips: Bools) -> Bools:
    """The rows that a flipped choice may reach: all later ones, unless the run is isolated.

    There it ends with the module around the one that chose, whose result is the golden one again.
    """
    later: Bools = np.maximum.accumulate(flips)
    if not (rows.is_isolated_run and flips.any()):
        return later
    realigns = rows.is_substituted & rows.is_output & (rows.phase == Phase.FORWARD)
    reached: Bools = later & (rows.phase != Phase.FORWARD)
    for row in np.flatnonzero(flips).tolist():
        node = int(rows.node[row])
        if rows.node_kind[node] != CallKind.MODULE:
            node = int(rows.node_parent[node])
        outer = node if node == ABSENT else int(rows.node_parent[node])
        ends = np.flatnonzero(realigns[row:] & (rows.node[row:] >= max(outer, node)))
        reached[row : row + ends[0] + 1 if len(ends) else len(rows)] = True
    return reached


def unjudged_substitutions(rows: Rows) -> list[Statement]:
    """An error that was swapped away, and that no row shows, would otherwise pass unseen."""
    trace = rows.target.trace
    if not (errors := trace.experiments.substituted):
        return []
    shown = rows.comparable | take(rows.comparable, rows.target.producer, False)
    unseen = [
        slot
        for slot in rows.target.slot[rows.is_substituted & ~shown].tolist()
        if errors[slot] > _FEW_ROUNDINGS * max(trace.slots.roundoff[slot], FLOAT32_NOISE)
    ]
    if not unseen:
        return []
    name = trace.slot_name(unseen[0])
    return [Statement.of(Proof.SUBSTITUTED_UNJUDGED, count=len(unseen), name=name)]
