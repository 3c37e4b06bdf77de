"""Tells rounding from faults, and the call where a fault is born from those that inherit it."""

from probeboard.analysis.diagnose.diagnosis import Diagnosis, Status, diagnose
from probeboard.analysis.diagnose.findings import Finding
from probeboard.analysis.diagnose.history import History

__all__ = ["Diagnosis", "Finding", "History", "Status", "diagnose"]
