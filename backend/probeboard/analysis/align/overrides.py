"""Looks up the names of mapping files in two traces, and reports lines that match nothing."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from probeboard.analysis.align.mappings import (
    TOP_LAYER,
    LayerRule,
    Mappings,
    NameRule,
    OperatorRule,
)
from probeboard.core.module_paths import unwrapped
from probeboard.core.operators import bare_name
from probeboard.core.warnings import Warn
from probeboard.trace import CallKind, Trace
from probeboard.trace.arrays import ABSENT

_SUGGESTIONS = 50  # each takes a search of every name, and no more warnings are shown
_PREFIXES = ("Module.", "Cell.")


class Misses:
    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}  # by line

    def add(self, file: str, line: str, name: str, run: str, names: Collection[str]) -> None:
        """`line` is idle, since `name` is not among the `names` of the target or golden `run`."""
        hint = nearest_hint(name, names) if len(self.warnings) < _SUGGESTIONS else ""
        warning = Warn.MAPPING_UNUSED.about(file, line=line, run=run, name=name, hint=hint)
        self.warnings[f"{file}: {line}"] = warning


def common_misses(misses: Iterable[Mapping[str, str]]) -> list[str]:
    """The warnings for lines that every snapshot missed. A pipeline stage has only some layers."""
    first, *others = list(misses) or [{}]
    return [warning for line, warning in first.items() if all(line in other for other in others)]


@dataclass
class Overrides:
    """Each table is keyed by something of the target's. ABSENT or None leaves it unpaired."""

    calls: dict[int, int] = field(default_factory=dict)
    slots: dict[int, int] = field(default_factory=dict)
    paths: dict[str, str | None] = field(default_factory=dict)  # of modules; children follow
    saved: dict[str, str | None] = field(default_factory=dict)
    operators: dict[int, str] = field(default_factory=dict)  # the golden run's name for a call's
    arguments: dict[str, OperatorRule] = field(default_factory=dict)  # by operator
    misses: Misses = field(default_factory=Misses)

    @property
    def pair_calls(self) -> bool:
        return bool(self.calls or self.paths or self.saved or self.operators)

    def pinned_calls(self, target: Trace) -> list[int]:
        calls = target.calls
        modules = np.flatnonzero(calls.kind == CallKind.MODULE).tolist() if self.paths else []
        return [
            *self.calls,
            *self.operators,
            *(c for c in modules if calls.module[c] in self.paths),
        ]

    def golden_path(self, path: str) -> str | None:
        outer = path
        while outer and outer not in self.paths:
            outer = outer.rpartition(".")[0]
        if not outer:
            return path
        renamed = self.paths[outer]
        if renamed is None:
            return None if outer == path else path
        return (renamed + path[len(outer) :]).lstrip(".")


def resolve(mappings: Mappings, target: Trace, golden: Trace) -> Overrides:
    resolver = _Resolver(target, golden)
    resolver.apply_layers(mappings.layers)
    for operator in mappings.operators:
        resolver.apply_operator(operator)
    for name in mappings.names:
        resolver.apply_name(name)
    return resolver.overrides


class _Resolver:
    def __init__(self, target: Trace, golden: Trace) -> None:
        self.overrides = Overrides()
        self._target, self._golden = target, golden
        self._target_names, self._golden_names = Names(target), Names(golden)

    def apply_name(self, rule: NameRule) -> None:
        """Try the line as each kind of name in turn."""
        target, golden, overrides = self._target_names, self._golden_names, self.overrides
        name, other = rule.target, rule.golden
        if (path := target.module(name)) and (other is None or golden.module(other)):
            overrides.paths[path] = other and golden.module(other)
        elif name in target.saved and (other is None or other in golden.saved):
            overrides.saved[name] = other
        elif name in target.calls and (other is None or other in golden.calls):
            self._pin_calls(target.calls[name], ABSENT if other is None else golden.calls[other])
        elif (slot := target.slot(name)) is not None and other is None:
            overrides.slots[slot] = ABSENT
        elif slot is not None and other and (golden_slot := golden.slot(other)) is not None:
            self._pin_slots(slot, golden_slot)
        elif other and name in target.operators:
            self.apply_operator(OperatorRule(rule.file, name, other, {}))
        elif not (other and self._replace_part(name, other)):
            line = f"{name}: {other or 'null'}"
            is_known = path or slot is not None or name in target.calls or name in target.saved
            if other and (is_known or any(name in module for module in target.modules)):
                overrides.misses.add(rule.file, line, other, "golden", golden.everything())
            else:
                overrides.misses.add(rule.file, line, name, "target", target.everything())

    def apply_operator(self, rule: OperatorRule) -> None:
        line = f"{rule.target}: {rule.golden}"
        for name, run, names in (
            (rule.target, "target", self._target_names.operators),
            (rule.golden, "golden", self._golden_names.operators),
        ):
            if name not in names:
                self.overrides.misses.add(rule.file, line, name, run, names)
                return
        self.overrides.arguments[rule.target] = rule
        for call, operator in enumerate(self._target.calls.operator):
            if operator == rule.target:
                self.overrides.operators[call] = rule.golden

    def apply_layers(self, rules: tuple[LayerRule, ...]) -> None:
        if not rules:
            return
        classes = {"": TOP_LAYER, **self._target_names.classes}
        operators = self._operator_paths()
        calls = self._target.calls
        roots = {calls.operator[call] for call, path in enumerate(calls.module) if path == ""}
        idle = dict.fromkeys(rules)
        for owner in sorted(classes, key=len):  # a child's path starts from its owner's new one
            for rule in rules:
                is_owner = rule.owner == classes[owner] or (not owner and rule.owner in roots)
                if is_owner and self._rename_child(owner, rule, operators):
                    idle.pop(rule, None)
        for rule in idle:
            self._report_layer(rule, classes, operators)

    def _rename_child(self, owner: str, rule: LayerRule, operators: dict[str, list[int]]) -> bool:
        child = _below(owner, rule.target)
        if not owner and child not in self._target_names.modules:
            child = child.removeprefix("0.")  # a list of one model chunk leaves no number
            if not (unwrapped(child) or unwrapped(rule.golden.removeprefix("0."))):
                return True  # wrappers are seen through anyway
        if self._target_names.modules.get(child) == child:
            renamed = _below(self.overrides.golden_path(owner) or owner, rule.golden)
            self.overrides.paths[child] = renamed
            return any(f".{rule.golden}." in f".{path}." for path in self._golden_names.classes)
        name = bare_name(rule.golden)
        if child not in operators or name not in map(bare_name, self._golden_names.operators):
            return False
        self.overrides.operators.update(dict.fromkeys(operators[child], name))
        return True

    def _operator_paths(self) -> dict[str, list[int]]:
        """A layer mapping names an operator as if it were a child of its module."""
        calls = self._target.calls
        paths: dict[str, list[int]] = {}
        for call, kind in enumerate(calls.kind.tolist()):
            if kind == CallKind.OPERATOR:
                path = _below(calls.module[call] or "", bare_name(calls.operator[call]))
                paths.setdefault(path, []).append(call)
        return paths

    def _report_layer(
        self, rule: LayerRule, classes: dict[str, str], operators: dict[str, list[int]]
    ) -> None:
        line = f"{rule.owner}: {rule.target}: {rule.golden}"
        owners = [
            f"{path}." if path else "" for path, name in classes.items() if name == rule.owner
        ]
        paths = [*self._target_names.modules.values(), *operators]
        children = {p.removeprefix(o) for o in owners for p in paths if p.startswith(o)}
        if not owners:
            self.overrides.misses.add(rule.file, line, rule.owner, "target", set(classes.values()))
        elif rule.target not in children:
            self.overrides.misses.add(rule.file, line, rule.target, "target", sorted(children))
        else:
            leaves = set(
                map(
                    bare_name, [*self._golden_names.modules.values(), *self._golden_names.operators]
                )
            )
            self.overrides.misses.add(rule.file, line, rule.golden, "golden", sorted(leaves))

    def _replace_part(self, part: str, replacement: str) -> bool:
        """A line that is no whole name replaces a part of names. Say whether it paired any."""
        renamed = {}
        for path, class_name in self._target_names.classes.items():
            name = f"{self.overrides.golden_path(path) or path}.{class_name}"
            if part in name:
                renamed[path] = name.replace(part, replacement).rpartition(".")[0]
        saved = {
            name: name.replace(part, replacement)
            for name in self._target_names.saved
            if part in name
        }
        self.overrides.paths.update(renamed)
        self.overrides.saved.update(saved)
        return not (
            self._golden_names.saved.isdisjoint(saved.values())
            and not (renamed and any(replacement in name for name in self._golden_names.modules))
        )

    def _pin_calls(self, call: int, other: int) -> None:
        """Backward calls follow their forward calls, and a module's children follow it."""
        target, golden = self._target.calls, self._golden.calls
        if target.twin[call] != ABSENT and (other == ABSENT or golden.twin[other] != ABSENT):
            call = int(target.twin[call])
            other = other if other == ABSENT else int(golden.twin[other])
        self.overrides.calls.pop(call, None)  # so that the latest line comes last
        self.overrides.calls[call] = other
        owned = (CallKind.MODULE, CallKind.GRADIENTS)
        if other != ABSENT and target.kind[call] in owned and golden.kind[other] in owned:
            self.overrides.paths[target.module[call] or ""] = golden.module[other] or ""

    def _pin_slots(self, call: int, other: int) -> None:
        self.overrides.slots[call] = other
        owner = int(self._target.slots.call[call])
        if owner not in self.overrides.calls:
            self._pin_calls(owner, int(self._golden.slots.call[other]))


def _below(owner: str, child: str) -> str:
    return f"{owner}.{child}" if owner else child


class Names:
    """Each table is built when first asked for, since that of slots is large."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._calls = trace, trace.calls

    @cached_property
    def classes(self) -> dict[str, str]:
        """The class of the module at each path."""
        calls = self._calls
        rows = zip(calls.kind.tolist(), calls.module, calls.operator, strict=True)
        return {path: name for kind, path, name in rows if kind == CallKind.MODULE and path}

    @cached_property
    def modules(self) -> dict[str, str]:
        """The path that each of `path` and `path.Class` stands for."""
        named = {f"{path}.{name}": path for path, name in self.classes.items() if name}
        for path in self.classes:
            outer = path
            while outer and named.get(outer) != outer:  # a list of modules has no record
                named[outer] = outer
                outer = outer.rpartition(".")[0]
        return named

    @cached_property
    def calls(self) -> dict[str, int]:
        return {name: call for call, name in enumerate(self._calls.name)}

    @cached_property
    def slots(self) -> dict[str, int]:
        names, slots = self._calls.name, self._trace.slots
        suffixes = [_keyword_free(form.suffix) for form in slots.forms]
        rows = zip(slots.call.tolist(), slots.form.tolist(), strict=True)
        return {names[call] + suffixes[form]: slot for slot, (call, form) in enumerate(rows)}

    @cached_property
    def operators(self) -> set[str]:
        return self._operators_of(CallKind.OPERATOR)

    @cached_property
    def saved(self) -> set[str]:
        return self._operators_of(CallKind.SAVED)

    def module(self, name: str) -> str | None:
        if name not in self.modules and name.startswith(_PREFIXES):
            name = name.partition(".")[2]
        return self.modules.get(name)

    def slot(self, name: str) -> int | None:
        return self.slots.get(_keyword_free(name))

    def everything(self) -> list[str]:
        return [*self.modules, *self.saved, *self.calls, *self.slots]

    def _operators_of(self, kind: CallKind) -> set[str]:
        rows = zip(self._calls.kind.tolist(), self._calls.operator, strict=True)
        return {name for its_kind, name in rows if its_kind == kind}


def nearest_hint(name: str, names: Collection[str]) -> str:
    """A sentence, with a space before it, to follow one that says `name` is not there."""
    from rapidfuzz import fuzz, process

    nearest = process.extractOne(name, list(names), scorer=fuzz.ratio)
    return Warn.NEAREST_NAME(name=nearest[0]) if nearest else ""


def _keyword_free(name: str) -> str:
    """msprobe spells a keyword's slot with `kwargs` or `input`, depending on the task."""
    return name.replace(".kwargs.", ".input.")
