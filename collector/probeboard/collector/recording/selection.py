"""Decides, as each call begins, whether its values are recorded and its tensors kept."""

from __future__ import annotations

from probeboard.collector.options import Numbers, Options, Patterns
from probeboard.collector.recording.calls import GRADIENTS, MODULE, SAVED, UPDATE, Call


class Selection:
    def __init__(self, options: Options) -> None:
        self.is_paused = False
        self.micro_steps: Numbers | None = None
        self._options = options
        self._is_in_scope = options.scope is None
        self._last: Call | None = None  # the scope closes when this ends
        self._scoped: set[Call] = set()
        self._scoped_modules: set[str | None] = set()

    def judge(self, call: Call) -> None:
        options = self._options
        outer = call.twin or call.parent
        call.is_included = options.include is None or (
            _matches(options.include, call) or bool(outer and outer.is_included)
        )
        call.is_excluded = options.exclude is not None and (
            _matches(options.exclude, call) or bool(outer and outer.is_excluded)
        )
        is_chosen = self._scope_admits(call) and call.is_included and not call.is_excluded
        is_chosen &= self.micro_steps is None or call.micro_step in self.micro_steps
        call.is_wanted = not self.is_paused and (
            call.kind == SAVED or (is_chosen and call.phase in options.phases)
        )
        call.keeps_tensors = options.tensors is True or (
            isinstance(options.tensors, Patterns)
            and (_matches(options.tensors, call) or bool(outer and outer.keeps_tensors))
        )
        call.keeps_boundary = call.kind == MODULE and (
            options.boundaries == "all" or (options.boundaries is not None and call.parent is None)
        )

    def ended(self, call: Call) -> None:
        if call is self._last:
            self._is_in_scope, self._last = False, None

    def _scope_admits(self, call: Call) -> bool:
        """The scope is a stretch of time, with the gradients and updates of what ran in it."""
        scope = self._options.scope
        if scope is None:
            return True
        if call.kind in (GRADIENTS, UPDATE):
            return self._is_in_scope or call.module in self._scoped_modules
        if call.twin in self._scoped:
            return True
        found = scope.matching(call.name, None)
        self._is_in_scope |= scope.texts[0] in found
        if self._is_in_scope:
            self._scoped.add(call)
            if call.kind == MODULE:
                self._scoped_modules.add(call.module)
            if self._last is None and scope.texts[1] in found:
                self._last = call
        return self._is_in_scope


def _matches(patterns: Patterns, call: Call) -> bool:
    return bool(patterns.matching(call.name, call.module))
