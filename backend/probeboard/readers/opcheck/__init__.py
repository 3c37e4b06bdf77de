"""Operator checks: our own, and those of msprobe's three tools."""

from probeboard.readers.opcheck.layout import recognise

__all__ = ["recognise"]
