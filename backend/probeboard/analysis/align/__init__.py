"""Pairs the calls and values of two traces. It never says whether a pair agrees.

`modules`, `calls`, `slots` and `outcomes` pair in that order, on the shared state in `matching`.
`fusions` pairs a fused projection with its parts, and `arrangements` joins them in a checkpoint.
`mappings` reads the user's files, which `overrides` looks up in the traces. `alignment` runs them
all and lays the pairs out as rows.
"""

from probeboard.analysis.align.alignment import Alignment, align
from probeboard.analysis.align.export import export_mapping, renamed_weights
from probeboard.analysis.align.mappings import Mappings, mapping_text
from probeboard.analysis.align.matching import Body, same_order
from probeboard.analysis.align.overrides import common_misses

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
