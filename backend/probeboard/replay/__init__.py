"""Runs recorded calls again. It needs both the readers and torch, so only the CLI loads it."""

from probeboard.replay.live import FolderRun, ServerRun, follow
from probeboard.replay.reproducer import export_reproducer
from probeboard.replay.runner import replay

__all__ = ["FolderRun", "ServerRun", "export_reproducer", "follow", "replay"]
