"""What a capture adds to the reason for a NaN or an Inf."""

from probeboard.analysis.reasons.sentence import Sentence


class OverflowDetail(Sentence):
    NONFINITE_COUNT = (
        "{count} of its {size} values are not finite",
        "其 {size} 个值中有 {count} 个不是有限值",
    )
