"""Sorts operators, and modules by their class, by how they pass an error on."""

import re
from enum import IntEnum
from functools import cache

from probeboard.core.operators import canonical_name


class Family(IntEnum):
    UNKNOWN = 0
    COPY = 1  # the same values in the same order
    MOVE = 2  # picks, repeats or reorders values
    SUM = 3
    PRODUCT = 4
    CONTRACTION = 5
    NORMALISATION = 6
    SMOOTH = 7  # element-wise, with a slope of about 1 at most
    KINKED = 8  # likewise, but the slope jumps
    STEP = 9  # the value itself jumps
    EXPONENTIAL = 10
    PERIODIC = 11
    ATTENTION = 12
    DISTANCE = 13  # a mean of squared differences
    RANDOM = 14
    TEST = 15  # whether values are finite


COMPOUND = (Family.UNKNOWN, Family.ATTENTION)  # several steps, which round one after another

# No two of these are one function under two names.
ACTIVATIONS = frozenset(
    {"elu", "gelu", "hardsigmoid", "hardswish", "leakyrelu", "mish", "relu", "relu6", "selu",
     "sigmoid", "silu", "softplus", "tanh"}
)  # fmt: skip

_NAMES = {
    Family.COPY: "to|tocopy|cuda|npu|cpu|type|typeas|astype|cast|float|half|bfloat16|double|clone"
    "|contiguous|detach|identity|(unsafe)?view|viewas|reshape|flatten|unflatten|(un)?squeeze",
    Family.MOVE: "getitem|transpose|t|permute|expand(as)?|repeat(interleave)?|broadcastto|cat|stack"
    "|split|chunk|unbind|narrow|select|slice|gather|index(select)?|embedding|roll|flip|pad|where"
    "|maskedfill|tri[lu]|tile|swapaxes|movedim|neg",
    Family.SUM: r"addn?|r?sub|(reduce)?(sum|mean)|cumsum|(all)?reduce|biasadd"
    r"|(index|scatter)add|lerp|kldiv|(adaptive)?avgpool\dd|addc(mul|div)|reducescatter\w*",
    Family.PRODUCT: "mul|r?div|pow|square|r?sqrt|reciprocal",
    Family.CONTRACTION: r"linear|dense|(batch)?matmul(ext)?|b?mm|(add|baddb)mm|einsum|mv|dot"
    r"|conv(transpose)?\dd|convolution",
    Family.NORMALISATION: r"\w*(layer|batch|group|instance|rms)norm(\dd|ext)?|normalize",
    Family.SMOOTH: r"\w*(gelu|silu)(activation)?|softplus|mish|[cs]?elu|tanh|sigmoid|erf",
    Family.KINKED: r"(leaky|p)?relu6?|hard(tanh|sigmoid|swish)|abs|clamp(min|max)?|a?(max|min)"
    r"|m(ax|in)imum|(adaptive)?maxpool\w*|topk|sort|median|l1loss|threshold",
    Family.STEP: r"sign|sgn|round|floor|ceil|trunc|floordiv|f?mod|remainder|\w*quantize\w*",
    Family.EXPONENTIAL: r"exp|expm1|(safe|log)?softmax|logsumexp|logsigmoid|log(1p|2|10)?"
    r"|(binary)?crossentropy\w*|ctcloss",
    Family.PERIODIC: "sin|cos|polar",
    Family.ATTENTION: r"\w*attention\w*|\w*attn\w*",
    Family.DISTANCE: "(mse|smoothl1|huber)loss",
    Family.RANDOM: r"\w*dropout\w*|droppath|rand(n|int|perm)?(like)?|bernoulli|multinomial|normal"
    "|uniform|exponential|gumbelsoftmax",
    Family.TEST: "is(nan|inf|finite|posinf|neginf)",
}
_PATTERNS = {family: re.compile(names) for family, names in _NAMES.items()}


@cache
def family_of(operator: str) -> Family:
    name = plain_name(operator)
    return next((one for one, names in _PATTERNS.items() if names.fullmatch(name)), Family.UNKNOWN)


def product_kind(operator: str) -> str | None:
    """Which of the two switches for TF32 and HF32 governs it, if either does."""
    name = plain_name(operator)
    if re.fullmatch(r"conv(transpose)?\dd|convolution|lstm|gru|rnn(tanh|relu)?", name):
        return "conv"  # cuDNN's switch covers recurrent layers too
    multiplies = family_of(operator) in (Family.CONTRACTION, Family.ATTENTION)
    multiplies |= bool(re.fullmatch(r"bilinear|tensordot|cdist|(lstm|gru|rnn\w*)cell", name))
    return "matmul" if multiplies else None


def plain_name(operator: str) -> str:
    """`Functional.layer_norm`, the class `LayerNorm` and its backward kernel are all one."""
    return re.sub("_|backward(_data)?$|grad$", "", canonical_name(operator))
