"""Reduces tensors to statistics, counts and sketches, wherever they live."""

from probeboard.collector.summaries.host import HOST
from probeboard.collector.summaries.queue import Summaries
from probeboard.collector.summaries.sums import Backend, Elements, Pending

__all__ = ["HOST", "Backend", "Elements", "Pending", "Summaries"]
