"""Finds the call where NaN or Inf was born, and the path by which it spread."""

from probeboard.analysis.overflow.conclusion import conclude
from probeboard.analysis.overflow.origins import OverflowSummary
from probeboard.analysis.overflow.scan import scan_trace

__all__ = ["OverflowSummary", "conclude", "scan_trace"]
