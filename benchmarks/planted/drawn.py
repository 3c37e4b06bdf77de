"""Cases drawn by lot: a kind of fault, a module that it fits and a precision.

Nobody picks them, so they are not those that the rules' authors had in mind. The held-out cases
have architectures of their own, and kinds of fault of their own.
"""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from benchmarks.planted.architectures import ARCHITECTURES, DRAWN, HELD_OUT, PRETRAINED
from benchmarks.planted.faults import scaled_dot_product
from benchmarks.planted.kinds import HELD_OUT_KINDS, KINDS, REWRITES, Candidate, Kind
from benchmarks.planted.runs import Change, Run

_FAULTS, _PRETRAINED_FAULTS = 8, 3  # for each architecture, beside a pair of them
_STEPS, _LATE = (0, 1, 2), 3000
_SDPA = Change("sdpa", "", scaled_dot_product)


def faulty() -> list[Run]:
    return [run for architecture in (*DRAWN, *HELD_OUT) for run in faults_in(architecture)]


def clean() -> list[Run]:
    return [run for architecture in (*DRAWN, *HELD_OUT) for run in _clean_runs_of(architecture)]


def _settings(architecture: str) -> list[Run]:
    """The ways in which it is run. Faults take them in turn."""
    run, trained = Run(architecture), _trained(architecture)
    both_narrow = replace(run, precision="bf16", golden_precision="bf16")
    if architecture in PRETRAINED:
        return [replace(run, precision="bf16"), replace(run, precision="autocast"), both_narrow]
    return [
        replace(run, precision="bf16"),
        run,
        replace(run, precision="autocast"),
        both_narrow,
        replace(run, precision="fp16"),
        replace(trained, precision="autocast", steps=(0, 1), clips=True, first_step=_LATE),
        replace(run, precision="bf16", evaluates=True, first_step=_LATE),
        replace(trained, precision="bf16"),
    ]


def _trained(architecture: str) -> Run:
    optimizer = random.Random(architecture).choice(("sgd", "adamw"))
    return Run(architecture, optimizer=optimizer, steps=_STEPS)


def _clean_runs_of(architecture: str) -> Iterator[Run]:
    """Where both runs have one precision, one is rewritten, or there would be nothing to judge."""
    lot = random.Random(f"{architecture} rewritten")
    rewrites = [*_drawn(architecture, REWRITES, lot)] + [_SDPA] * _has_sdpa(architecture)
    lot.shuffle(rewrites)
    for run in _settings(architecture):
        if run.precision != run.golden_precision:
            yield run
        if rewrites and not run.optimizer and run.precision in ("fp32", "bf16"):
            yield replace(run, rewrite=rewrites[0])
            rewrites = rewrites[1:] + rewrites[:1]


@cache
def faults_in(architecture: str) -> list[Run]:
    lot, settings = random.Random(architecture), _settings(architecture)
    kinds = HELD_OUT_KINDS if architecture in HELD_OUT else KINDS
    faults = list(_drawn(architecture, kinds, lot))
    runs = []
    for run in settings[: _PRETRAINED_FAULTS if architecture in PRETRAINED else _FAULTS]:
        phases = ["forward"] + ["backward"] * (not run.evaluates)
        phases += ["optimizer"] * bool(run.optimizer)
        if fitting := [one for one in faults if one.phase in phases]:
            # Otherwise few would be drawn that need an optimizer.
            fault = max(fitting, key=lambda one: one.phase == "optimizer" and not run.clips)
            faults.remove(fault)
            runs.append(replace(run, fault=fault))
    first, *others = [one for one in faults if one.phase != "optimizer"]
    apart = (one for one in others if not (one.holds(first.module) or first.holds(one.module)))
    return [*runs, replace(lot.choice(settings[:2]), fault=first, second_fault=next(apart, None))]


def _drawn(architecture: str, kinds: list[Kind], lot: random.Random) -> Iterator[Change]:
    """Each kind that fits some module, in an order and a module drawn by lot."""
    for kind in lot.sample(kinds, len(kinds)):
        if places := _places(architecture)[kind.label]:
            yield Change(kind.label, lot.choice(places), kind.plant, kind.phase)


def _has_sdpa(architecture: str) -> bool:
    return bool(_places(architecture)[_SDPA.label])


@cache
def _places(architecture: str) -> dict[str, list[str]]:
    """By kind, the modules that it fits, among those that run and whose weights are their own."""
    model, loss = ARCHITECTURES[architecture](0)
    weights = [weight for _, weight in model.named_parameters(remove_duplicate=False)]
    tied = {id(one) for one in weights if sum(one is other for other in weights) > 1}
    found: dict[str, Candidate] = {}

    def note(path: str, module: Any, inputs: tuple[Any, ...], result: Any) -> None:
        if inputs:
            found[path] = Candidate(module, inputs[0], result)

    for path, module in model.named_modules():
        if path and tied.isdisjoint(map(id, module.parameters())):
            module.register_forward_hook(partial(note, path))
    with torch.no_grad():
        loss(0)
    kinds = (*KINDS, *HELD_OUT_KINDS, *REWRITES)
    places = {kind.label: [path for path, one in found.items() if kind.fits(one)] for kind in kinds}
    return places | {_SDPA.label: [""] * getattr(model, "_supports_sdpa", False)}
