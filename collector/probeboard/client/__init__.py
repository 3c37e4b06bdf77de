"""The REST API from Python. It needs only the standard library."""

from probeboard.client.client import Client, JobError
from probeboard.client.live import LiveUpload
from probeboard.client.transport import ServerError

__all__ = ["Client", "JobError", "LiveUpload", "ServerError"]
