"""Replaces attributes for a while."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Patches:
    def __init__(self) -> None:
        self._undo: list[tuple[Any, str, Any, bool]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[[Any], Any]) -> None:
        """Put `wrapper(original)` in the attribute's place, if this release has the attribute."""
        original = getattr(owner, name, None)
        if original is not None:
            own = vars(owner)
            self._undo.append((owner, name, own.get(name), name in own))
            setattr(owner, name, wrapper(original))

    def restore(self) -> None:
        while self._undo:
            owner, name, original, was_own = self._undo.pop()
            if was_own:
                setattr(owner, name, original)
            else:
                delattr(owner, name)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Bring the originals back for a while."""
        undo = self._undo.copy()
        wrappers = [(owner, name, vars(owner)[name]) for owner, name, _, _ in undo]
        self.restore()
        try:
            yield
        finally:
            for owner, name, wrapper in wrappers:
                setattr(owner, name, wrapper)
            self._undo = undo
