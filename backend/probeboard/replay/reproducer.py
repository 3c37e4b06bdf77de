"""Writes one call as a script that needs only torch, NumPy and the files beside it."""

import math
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import torch

from probeboard.analysis.opcheck.explain import reason_of, worst_output
from probeboard.analysis.registry import require_calls
from probeboard.collector.opcheck.operators import operator_of
from probeboard.core.errors import InputError
from probeboard.core.opcheck.bounds import unit_of
from probeboard.core.opcheck.records import Status
from probeboard.replay import inputs
from probeboard.replay.functions import NotReplayableError, function_at
from probeboard.replay.recipes import Device, Recipe, Slot, recipe_of, slots_by_key
from probeboard.trace import CallKind, Dump, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Array
from probeboard.trace.checks import CheckedTrace

SCRIPT = "reproduce.py"

_ROUNDINGS = 8  # of the whole result, which a sound kernel stays well within


def export_reproducer(
    dump: Dump, folder: Path, name: str | None, step: int | None, rank: int | None
) -> Path:
    """`name` is a call's or an operator's. None takes a check's first failure with tensors."""
    trace, call = _find(dump, name, step, rank)
    script = _Script(trace)
    try:
        text = script.of(call)
    except NotReplayableError as error:
        raise InputError(
            trace.label, f"{trace.calls.name[call]} cannot be exported: {error}"
        ) from None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, array in script.arrays.items():
            np.save(folder / file, array)
        (folder / SCRIPT).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(folder, f"it cannot be written ({error.strerror})") from None
    return folder / SCRIPT


def _find(dump: Dump, name: str | None, step: int | None, rank: int | None) -> tuple[Trace, int]:
    """An operator's name stands for its first failure, or failing that its first call."""
    fallback = None
    require_calls(dump)
    for snapshot in dump.snapshots:
        if step not in (None, snapshot.step) or rank not in (None, snapshot.rank):
            continue
        trace = snapshot.read()
        for call, names in enumerate(zip(trace.calls.name, trace.calls.operator, strict=True)):
            is_failure = (
                isinstance(trace, CheckedTrace) and trace.checks[call].status is Status.FAILED
            )
            if name == names[0] or (is_failure and name in (None, names[1])):
                return trace, call
            if name == names[1]:
                fallback = fallback or (trace, call)
    if fallback is None:
        cause = f"it has no call {name}" if name else "no call of it failed a check. Give --call"
        raise InputError(dump.label, cause)
    return fallback


class _Script:
    """Nothing from the dump reaches the text but through `repr`, or as a known operator."""

    def __init__(self, trace: Trace) -> None:
        self.arrays: dict[str, Array] = {}
        self._trace = trace
        self._is_backward = False

    def of(self, call: int) -> str:
        trace, twin = self._trace, int(self._trace.calls.twin[call])
        if trace.calls.kind[call] != CallKind.OPERATOR:
            inside = [trace.calls.name[i] for i in np.flatnonzero(trace.calls.parent == call)[:5]]
            raise NotReplayableError(
                "it is no operator" + f". It holds {', '.join(inside)}" * bool(inside)
            )
        self._is_backward = twin != ABSENT
        recipe = recipe_of(trace, twin if self._is_backward else call)
        arriving = slots_by_key(trace, call, Role.INPUT).values() if self._is_backward else ()
        gradients = [Slot(slot) for slot in arriving if trace.slots.kind[slot] == ValueKind.TENSOR]
        dtypes = [trace.slots.dtype[slot] for slot in trace.slots_of(call)]
        devices = {trace.slots.form_of(slot).device or "cpu" for slot in trace.slots_of(call)}
        template = Template(files(__package__).joinpath("reproduce.py.template").read_text("utf-8"))
        return template.substitute(
            call=repr(trace.calls.name[call]),
            function=f"torch.{recipe.path}",
            args=self._literal(list(recipe.args)),
            kwargs=self._literal(recipe.kwargs),
            gradients=self._literal(gradients),
            device=repr(next(iter(devices - {"cpu"}), "cpu").partition(":")[0]),
            limit=repr(_ROUNDINGS * max(map(unit_of, dtypes))),
            finding=self._literal(self._finding(call, recipe)),
        )

    def _finding(self, call: int, recipe: Recipe) -> dict[str, Any] | None:
        """What the check saw: which result, its reference, and its worst element."""
        trace = self._trace
        if not isinstance(trace, CheckedTrace) or not (output := worst_output(trace.checks[call])):
            return None
        expected = trace.reference_of(slots_by_key(trace, call, Role.OUTPUT)[output.key])
        if expected is None or (reason := reason_of(trace.checks[call])) is None:
            return None
        self.arrays["expected.npy"] = expected.astype(
            complex if expected.dtype.kind == "c" else float
        )
        # A written argument is found among the arguments, by position or by name.
        head, *rest = output.key.split(".")
        positional = operator_of(function_at(recipe.path)).positional[: len(recipe.args)]
        source = "results" if head.isdecimal() else "args" if head in positional else "kwargs"
        first = (
            int(head) if head.isdecimal() else positional.index(head) if source == "args" else head
        )
        worst = output.measure.worst
        return {
            "reason": reason.text,
            "place": [source, first, *map(int, rest)],
            "index": worst and worst.index,
            "actual": worst and worst.actual,
        }

    def _literal(self, value: Any) -> str:
        if isinstance(value, Slot):
            return self._load(value.index)
        if value is Device:
            return "device"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{k!r}: {self._literal(v)}' for k, v in value.items())}}}"
        if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
            members = ", ".join(map(self._literal, value))
            return f"[{members}]" if isinstance(value, list) else f"({members}{',' * bool(value)})"
        if isinstance(value, float | complex) and not math.isfinite(abs(value)):
            return f"{type(value).__name__}({str(value)!r})"
        return repr(value)

    def _load(self, slot: int) -> str:
        trace, form = self._trace, self._trace.slots.form_of(slot)
        values = inputs.saved_values(trace, slot)
        is_unread = isinstance(trace, CheckedTrace) and not trace.slots.known[slot].any()
        if values is None and not is_unread:
            raise NotReplayableError(
                'its inputs were not saved. Use OpCheck(save="all") or Probe(tensors=True)'
            )
        file = f"input{len(self.arrays)}.npy"
        self.arrays[file] = np.zeros(form.shape, np.float32) if values is None else values
        options = [f"strides={strides}"] if (strides := inputs.strides_of(form)) else []
        options += ["requires_grad=True"] * bool(self._is_backward and form.requires_grad)
        return f"load({', '.join([repr(file), str(inputs.torch_dtype(form)), *options])})"
