"""The only errors that the collector raises. Any other failure of ours becomes a warning."""

from __future__ import annotations

from probeboard.core.errors import ProbeboardError


class OptionError(ProbeboardError, ValueError):
    """An option is wrong. It is raised at the start, before any training."""


class ExperimentError(OptionError):
    """An experiment cannot do what was asked. It changes the run on purpose, so it must say so."""


class NonFiniteError(ProbeboardError):
    """Ends a step in which NaN or Inf did harm, if `stop_on_overflow` asked for that."""
