"""Tells rounding from faults, and the call where a fault is born from those that inherit it."""

from probeboard.analysis.diagnose.diagnosis import Diagnosis, Finding, Status, diagnose

__all__ = ["Diagnosis", "Finding", "Status", "diagnose"]
