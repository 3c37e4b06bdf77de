"""Cases drawn by lot: a kind of fault, a module that it fits and a precision.

Nobody picks them, so they are not those that the rules' authors had in mind. The held-out cases
have architectures of their own, and draw from their own half of the kinds.
"""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from benchmarks.planted.architectures import ARCHITECTURES, DRAWN, HELD_OUT, PRETRAINED
from benchmarks.planted.kinds import KINDS, Candidate
from benchmarks.planted.runs import Change, Run

_PRECISIONS = ("bf16", "fp32", "autocast", "bf16", "fp16")
_FAULTS, _HELD_OUT_FAULTS, _PRETRAINED_FAULTS = 5, 8, 3  # for each architecture
_STEPS = (0, 1, 2)


def faulty() -> list[Run]:
    return [run for architecture in (*DRAWN, *HELD_OUT) for run in faults_in(architecture)]


def clean() -> list[Run]:
    return [run for architecture in (*DRAWN, *HELD_OUT) for run in _clean_runs_of(architecture)]


def _clean_runs_of(architecture: str) -> Iterator[Run]:
    yield from (Run(architecture, precision) for precision in ("bf16", "fp16"))
    if architecture not in PRETRAINED:
        yield Run(architecture, "autocast")
        yield replace(_trained(architecture), precision="bf16")


def _trained(architecture: str) -> Run:
    optimizer = random.Random(architecture).choice(("sgd", "adamw"))
    return Run(architecture, optimizer=optimizer, steps=_STEPS)


@cache
def faults_in(architecture: str) -> list[Run]:
    lot, candidates = random.Random(architecture), _candidates(architecture)
    is_held_out, is_pretrained = architecture in HELD_OUT, architecture in PRETRAINED
    kinds, runs = KINDS[is_held_out::2], []
    for kind in lot.sample(kinds, len(kinds)):
        places = [path for path, candidate in candidates.items() if kind.fits(candidate)]
        if not places or (kind.phase == "optimizer" and is_pretrained):
            continue
        run = _trained(architecture) if kind.phase == "optimizer" else Run(architecture)
        precision = _PRECISIONS[len(runs) % len(_PRECISIONS)]
        if (run.optimizer, precision) == ("adamw", "fp16"):  # Adam's epsilon underflows
            precision = "bf16"
        fault = Change(kind.label, lot.choice(places), kind.plant, kind.phase)
        runs.append(replace(run, precision=precision, fault=fault))
    count = _HELD_OUT_FAULTS if is_held_out else _FAULTS
    return runs[: _PRETRAINED_FAULTS if is_pretrained else count]


def _candidates(architecture: str) -> dict[str, Candidate]:
    """The modules that run, and whose weights are their own."""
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
    return found
