"""Pairs the calls and slots of two traces."""

from probeboard.analysis.align.alignment import Alignment, align
from probeboard.analysis.align.export import export_mapping, renamed_weights
from probeboard.analysis.align.likeness import same_order
from probeboard.analysis.align.sides import Body
from probeboard.analysis.align.mappings import Mappings, mapping_text
from probeboard.analysis.align.misses import common_misses

__all__ = [
    "Alignment",
    "Body",
    "Mappings",
    "align",
    "common_misses",
    "export_mapping",
    "mapping_text",
    "renamed_weights",
    "same_order",
]
