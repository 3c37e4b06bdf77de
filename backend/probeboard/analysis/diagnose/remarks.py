"""What explains a difference without being a fault. The user should still hear of it."""

import numpy as np

from probeboard.analysis.diagnose.alarms import Alarm
from probeboard.analysis.diagnose.births import far_apart
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.noise import Noise
from probeboard.analysis.diagnose.weights import saved_narrower
from probeboard.trace.arrays import Bools


def remarks_on(facts: Facts, noise: Noise, births: list[Alarm], is_ruled: Bools) -> dict[str, str]:
    """A sentence for each topic."""
    target, remarks = facts.alignment.target, {}
    if len(scaled := np.flatnonzero(facts.measures.scale != 1)):
        remarks["loss scale"] = (
            f"{target.label}: its gradients are {facts.measures.scale[scaled[0]]:g} times the "
            "golden run's, as under loss scaling. They are compared with that factor divided out."
        )
    if (facts.is_narrowed & facts.measures.differs).any():
        narrowed = target if target.narrowed else facts.alignment.golden
        remarks["narrowed"] = (
            f"{narrowed.label}: TF32 or HF32 was on, so its float32 products are held to 11 bits. "
            "Turn it off to find smaller faults."
        )
    if count := int(saved_narrower(facts).sum()):
        remarks["storage"] = (
            f"{target.label}: {count:,} weights were rounded to 16 bits on one side."
        )
    if len(
        gone := np.flatnonzero(facts.comparable & ~noise.judged & np.isinf(facts.measures.error))
    ):
        name = target.slot_name(int(facts.alignment.target_slot[gone[0]]))
        remarks["overflow"] = (
            f"{target.label}: {name} holds NaN or Inf in one run only, "
            "but the result of its module agrees."
        )
    first_fault = min((one.row for one in births if one.spreads), default=None)
    if len(flips := np.flatnonzero(noise.choices.flips[:first_fault])):
        choices = np.flatnonzero(noise.choices.made[: flips[0] + 1])
        call = facts.alignment.target_call[facts.node[choices[-1] if len(choices) else flips[0]]]
        module = f" in {target.calls.module[call]}" if target.calls.module[call] else ""
        remarks["flip"] = (
            f"{target.label}: rounding decides a near-tie the other way at "
            f"{target.calls.name[call]}{module}. That is no fault, but what depends on the "
            "choice differs from there on, and only a large fault can show through it."
        )
    # After a difference that the user's rules allow, growth need not come from rounding.
    after_allowed = np.logical_or.accumulate(is_ruled & facts.measures.differs)
    far = np.flatnonzero(far_apart(facts, noise) & ~after_allowed)
    if first_fault is None and len(far):
        name = target.slot_name(int(facts.alignment.target_slot[far[0]]))
        remarks["growth"] = (
            f"{target.label}: no call is at fault, but the model amplifies rounding until "
            f"{name} differs by {noise.error[far[0]]:.0%}. It may need a wider dtype."
        )
    return remarks
