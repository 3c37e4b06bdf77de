"""The monitor's view of a PyTorch run."""

from probeboard.collector.monitor.pytorch.training import Training

__all__ = ["Training"]
