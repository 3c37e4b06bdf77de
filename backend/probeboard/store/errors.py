"""Why the store refuses a request."""

from probeboard.core.errors import ProbeboardError


class NotFoundError(ProbeboardError):
    pass


class GoneError(ProbeboardError):
    """What the request names was there, and has been deleted."""


class ConflictError(ProbeboardError):
    """The request does not fit the state of what it names."""


class TooLargeError(ProbeboardError):
    pass


class UnavailableError(ProbeboardError):
    """Something that the server needs is out of service. The same work may succeed later."""


class NoRoomError(UnavailableError):
    """The disk is full, or the quota is used up."""
