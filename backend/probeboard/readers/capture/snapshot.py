"""Reads one step's file into a trace."""

from typing import Any

from probeboard.core import capture
from probeboard.core.errors import InputError
from probeboard.core.masking import mask_source
from probeboard.core.messages import about
from probeboard.core.warnings import Warn
from probeboard.readers.capture.calls import read_calls
from probeboard.readers.capture.records import Records, read_records
from probeboard.readers.capture.slots import SlotRows
from probeboard.readers.capture.tensors import TensorFile
from probeboard.readers.coverage import notices
from probeboard.readers.places import Place
from probeboard.readers.text import printable
from probeboard.trace import Frame, Phase, Scope, Stack, Trace
from probeboard.trace.arrays import ABSENT, Ints
from probeboard.trace.experiments import Experiments, Replacement
from probeboard.trace.garbage import collection_paused
from probeboard.trace.tokens import Tokens

_MAX_FRAMES = 256


def read_trace(file: Place, step: int, rank: int, tf32: frozenset[str] | None) -> Trace:
    tensors = TensorFile.beside(file, capture.KIND)
    warnings: list[str] = []
    try:
        with collection_paused():
            records = read_records(file)
            if not tensors.place.path.exists() and records.lists.pop("tensors", []):
                warnings.append(Warn.NO_WHOLE_TENSORS.about(tensors.place))
            rows = SlotRows(records)
            stacks = _stacks(records.lists["stacks"])
            calls, new_index = read_calls(records, len(stacks), rows.first_value)
            slots, new_slot = rows.build(new_index)
            values = records.tables.token_values.reshape(-1)
            tokens = Tokens.from_lists(records.lists, values, new_index, new_slot)
            scope = _scope(records.header)
            experiments = _experiments(records, new_slot)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        cause = printable(f"{type(error).__name__}: {error}")
        raise InputError(file, f"its records do not fit together ({cause})") from None
    found = notices(records.lists["warnings"])
    if records.damage:
        found.insert(0, (Warn.CUT_CALLS(cause=records.damage, count=len(calls)), True))
    warnings += [about(file, text) for text, _ in found]
    is_complete = not any(is_gap for _, is_gap in found)
    return Trace(
        file.label,
        step,
        rank,
        calls,
        slots,
        stacks,
        tensors,
        warnings,
        is_complete,
        tf32=tf32,
        scope=scope,
        run_id=printable(str(records.header.get("run"))),
        experiments=experiments,
        tokens=tokens,
    )


def _experiments(records: Records, new_slot: Ints) -> Experiments:
    substituted = {
        int(new_slot[at]): float(error) for at, error, *_ in records.lists["substituted"]
    }
    measured = (records.lists["experiments"] or [{}])[-1]
    replacements = [
        Replacement(a, b, c, d, float(row[4]), row[5] and float(row[5]))
        for row in measured.get("replacements", ())
        for a, b, c, d in [map(printable, row[:4])]
    ]
    costs = [(printable(a), printable(b), float(c)) for a, b, c, *_ in measured.get("costs", ())]
    is_isolated = bool(records.header.get("isolated"))
    return Experiments(is_isolated, substituted, measured.get("golden"), replacements, costs)


def _scope(header: dict[str, Any]) -> Scope | None:
    if "phases" not in header:
        return None
    phases = frozenset(Phase[name.upper()] for name in header["phases"])
    return Scope(phases, bool(header["all_calls"]))


def _stacks(rows: list[Any]) -> list[Stack]:
    """A row holds its innermost frames, and names an earlier row for the rest."""
    stacks: list[Stack] = []
    for outer, frames, *_ in rows:
        inner = tuple(
            Frame(printable(file), int(line), printable(function), printable(mask_source(code)))
            for file, line, function, code, *_ in frames
        )
        stacks.append((inner + (() if outer == ABSENT else stacks[outer]))[:_MAX_FRAMES])
    return stacks
