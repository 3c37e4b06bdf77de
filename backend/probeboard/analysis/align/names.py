"""Looks up what a name in a mapping file stands for in one trace."""

from collections.abc import Collection
from functools import cached_property

from probeboard.core.warnings import Warn
from probeboard.trace import CallKind, Trace

_PREFIXES = ("Module.", "Cell.")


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
