"""The PyTorch adapter. Newer features of torch are detected, never required."""

from probeboard.collector.pytorch.adapter import Adapter

__all__ = ["Adapter"]
