"""Why two tensor files fail the tolerances that the user gave."""

from probeboard.core.sentences import Sentence


class ElementReason(Sentence):
    ELEMENTS_MISS = (
        "{misses} of {count} elements differ by more than {atol:number} + {rtol:number} × |golden|",
        "{count} 个元素中有 {misses} 个的差异超过 {atol:number} + {rtol:number} × |标杆值|",
    )
