"""Finds the first step, rank and parameter or module at which a monitored run went wrong."""

from probeboard.analysis.health.conclusion import (
    HealthResult,
    HealthSummary,
    conclude,
    scans_of,
    tasks,
)

__all__ = ["HealthResult", "HealthSummary", "conclude", "scans_of", "tasks"]
