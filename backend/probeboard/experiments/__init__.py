"""`probeboard.compare_models`, the one place where the collector and the analysis meet."""

from probeboard.experiments.models import compare_models

__all__ = ["compare_models"]
