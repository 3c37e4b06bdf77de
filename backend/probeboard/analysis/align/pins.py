"""Turns the lines of mapping files into statements about two particular traces."""

from dataclasses import dataclass, field

import numpy as np

from probeboard.analysis.align.mappings import (
    TOP_LAYER,
    LayerRule,
    Mappings,
    NameRule,
    OperatorRule,
)
from probeboard.analysis.align.misses import Misses
from probeboard.analysis.align.names import Names
from probeboard.core.operators import bare_name
from probeboard.trace import CallKind, Trace
from probeboard.trace.arrays import ABSENT


@dataclass
class Pins:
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
        return [*self.calls, *self.operators, *(c for c in modules if calls.module[c] in self.paths)]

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


def resolve(mappings: Mappings, target: Trace, golden: Trace) -> Pins:
    resolver = _Resolver(target, golden)
    resolver.apply_layers(mappings.layers)
    for operator in mappings.operators:
        resolver.apply_operator(operator)
    for name in mappings.names:
        resolver.apply_name(name)
    return resolver.pins


class _Resolver:
    def __init__(self, target: Trace, golden: Trace) -> None:
        self.pins = Pins()
        self._target, self._golden = target, golden
        self._ours, self._theirs = Names(target), Names(golden)

    def apply_name(self, rule: NameRule) -> None:
        """Try the line as each kind of name in turn."""
        ours, theirs, pins = self._ours, self._theirs, self.pins
        name, other = rule.target, rule.golden
        if (path := ours.module(name)) and (other is None or theirs.module(other)):
            pins.paths[path] = other and theirs.module(other)
        elif name in ours.saved and (other is None or other in theirs.saved):
            pins.saved[name] = other
        elif name in ours.calls and (other is None or other in theirs.calls):
            self._pin_calls(ours.calls[name], ABSENT if other is None else theirs.calls[other])
        elif (slot := ours.slot(name)) is not None and other is None:
            pins.slots[slot] = ABSENT
        elif slot is not None and other and (their_slot := theirs.slot(other)) is not None:
            self._pin_slots(slot, their_slot)
        elif other and name in ours.operators:
            self.apply_operator(OperatorRule(rule.file, name, other, {}))
        elif not (other and self._replace_part(name, other)):
            line = f"{name}: {other or 'null'}"
            is_known = path or slot is not None or name in ours.calls or name in ours.saved
            if other and (is_known or any(name in module for module in ours.modules)):
                pins.misses.add(rule.file, line, other, "golden", theirs.everything())
            else:
                pins.misses.add(rule.file, line, name, "target", ours.everything())

    def apply_operator(self, rule: OperatorRule) -> None:
        line = f"{rule.target}: {rule.golden}"
        for name, run, names in (
            (rule.target, "target", self._ours.operators),
            (rule.golden, "golden", self._theirs.operators),
        ):
            if name not in names:
                self.pins.misses.add(rule.file, line, name, run, names)
                return
        self.pins.arguments[rule.target] = rule
        for call, operator in enumerate(self._target.calls.operator):
            if operator == rule.target:
                self.pins.operators[call] = rule.golden

    def apply_layers(self, rules: tuple[LayerRule, ...]) -> None:
        if not rules:
            return
        classes = {"": TOP_LAYER, **self._ours.classes}
        operators = self._operator_paths()
        idle = dict.fromkeys(rules)
        for owner in sorted(classes, key=len):  # a child's path starts from its owner's new one
            for rule in rules:
                if rule.owner == classes[owner] and self._rename_child(owner, rule, operators):
                    idle.pop(rule, None)
        for rule in idle:
            self._report_layer(rule, classes, operators)

    def _rename_child(self, owner: str, rule: LayerRule, operators: dict[str, list[int]]) -> bool:
        child = _below(owner, rule.target)
        if self._ours.modules.get(child) == child:
            renamed = _below(self.pins.golden_path(owner) or owner, rule.golden)
            self.pins.paths[child] = renamed
            return any(f".{rule.golden}." in f".{path}." for path in self._theirs.classes)
        name = bare_name(rule.golden)
        if child not in operators or name not in map(bare_name, self._theirs.operators):
            return False
        self.pins.operators.update(dict.fromkeys(operators[child], name))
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
        paths = [*self._ours.modules.values(), *operators]
        children = {p.removeprefix(o) for o in owners for p in paths if p.startswith(o)}
        if not owners:
            self.pins.misses.add(rule.file, line, rule.owner, "target", set(classes.values()))
        elif rule.target not in children:
            self.pins.misses.add(rule.file, line, rule.target, "target", sorted(children))
        else:
            leaves = set(map(bare_name, [*self._theirs.modules.values(), *self._theirs.operators]))
            self.pins.misses.add(rule.file, line, rule.golden, "golden", sorted(leaves))

    def _replace_part(self, part: str, replacement: str) -> bool:
        """A line that is no whole name replaces a part of names. Say whether it paired any."""
        renamed = {}
        for path, class_name in self._ours.classes.items():
            name = f"{self.pins.golden_path(path) or path}.{class_name}"
            if part in name:
                renamed[path] = name.replace(part, replacement).rpartition(".")[0]
        saved = {name: name.replace(part, replacement) for name in self._ours.saved if part in name}
        self.pins.paths.update(renamed)
        self.pins.saved.update(saved)
        return not (
            self._theirs.saved.isdisjoint(saved.values())
            and not (renamed and any(replacement in name for name in self._theirs.modules))
        )

    def _pin_calls(self, ours: int, theirs: int) -> None:
        """Backward calls follow their forward calls, and a module's children follow it."""
        target, golden = self._target.calls, self._golden.calls
        if target.twin[ours] != ABSENT and (theirs == ABSENT or golden.twin[theirs] != ABSENT):
            ours = int(target.twin[ours])
            theirs = theirs if theirs == ABSENT else int(golden.twin[theirs])
        self.pins.calls.pop(ours, None)  # so that the latest line comes last
        self.pins.calls[ours] = theirs
        owned = (CallKind.MODULE, CallKind.GRADIENTS)
        if theirs != ABSENT and target.kind[ours] in owned and golden.kind[theirs] in owned:
            self.pins.paths[target.module[ours] or ""] = golden.module[theirs] or ""

    def _pin_slots(self, ours: int, theirs: int) -> None:
        self.pins.slots[ours] = theirs
        our_call = int(self._target.slots.call[ours])
        if our_call not in self.pins.calls:
            self._pin_calls(our_call, int(self._golden.slots.call[theirs]))


def _below(owner: str, child: str) -> str:
    return f"{owner}.{child}" if owner else child
