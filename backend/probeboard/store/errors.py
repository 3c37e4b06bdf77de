"""Why the store refuses a request."""

from probeboard.core.errors import ProbeboardError


class NotFoundError(ProbeboardError):
    pass


class ConflictError(ProbeboardError):
    """The request does not fit the state of what it names."""


class TooLargeError(ProbeboardError):
    pass
