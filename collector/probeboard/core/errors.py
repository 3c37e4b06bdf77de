"""Errors whose message is meant for the user."""

from __future__ import annotations


class ProbeboardError(Exception):
    """A failure that the user can act on. It is shown as its message, with no traceback."""


class InputError(ProbeboardError):
    """A file cannot be used. The message names the file, then the cause."""

    def __init__(self, file: object, cause: str) -> None:
        super().__init__(str(file), cause)
        self.file = str(file)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


class OptionError(InputError):
    """An option of an analysis cannot be used. `file` is its keyword, which is also its flag."""
