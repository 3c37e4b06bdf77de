"""Probeboard's own captures. docs/capture-format.md describes the files."""

from probeboard.readers.capture.layout import recognise

__all__ = ["recognise"]
