"""Draws a verdict from the calls of an operator check, grouped by operator."""

from probeboard.analysis.opcheck.conclusion import conclude, scan_trace
from probeboard.analysis.opcheck.results import CheckResult, CheckSummary

__all__ = ["CheckResult", "CheckSummary", "conclude", "scan_trace"]
