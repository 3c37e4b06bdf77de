"""Pairs the calls and slots of two traces."""

from probeboard.analysis.align.alignment import Alignment, align

__all__ = ["Alignment", "align"]
