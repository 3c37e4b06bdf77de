"""What differed between two runs before any number did."""

from probeboard.analysis.settings.environment import Setting, differing_settings, ranked

__all__ = ["Setting", "differing_settings", "ranked"]
