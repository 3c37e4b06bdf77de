"""Checks one run's ranks against each other: copies must agree, and collectives must pair up."""

from probeboard.analysis.agreement.conclusion import RanksResult, StepView, conclude, view_step
from probeboard.analysis.agreement.scan import RankSummary, scan_trace

__all__ = ["RankSummary", "RanksResult", "StepView", "conclude", "scan_trace", "view_step"]
