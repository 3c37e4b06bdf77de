"""How far apart each pair of values is, from the best evidence that both sides have."""

from probeboard.analysis.measure.measures import Evidence, Measures, measure
from probeboard.analysis.measure.statistics import statistic_differences
from probeboard.analysis.measure.tensors import TensorMetrics, compare_arrays

__all__ = [
    "Evidence",
    "Measures",
    "TensorMetrics",
    "compare_arrays",
    "measure",
    "statistic_differences",
]
