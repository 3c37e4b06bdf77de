"""The kernel dumps that MindSpore writes in graph mode."""

from probeboard.readers.graph.layout import recognise

__all__ = ["recognise"]
