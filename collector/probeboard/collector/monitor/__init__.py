"""Records a little of every step of a long run."""

from probeboard.collector.monitor.monitor import Monitor

__all__ = ["Monitor"]
