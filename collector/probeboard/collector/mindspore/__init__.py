"""The MindSpore adapter, for PyNative mode. Newer features are detected, never required."""

from probeboard.collector.mindspore.adapter import Adapter
from probeboard.collector.mindspore.callback import ProbeCallback

__all__ = ["Adapter", "ProbeCallback"]
