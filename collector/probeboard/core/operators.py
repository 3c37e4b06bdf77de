"""All that the project knows about operators: their spellings, and one table of what they do.

A module is looked up by its class, as an operator is by its name.
"""

from __future__ import annotations

import re
from enum import Flag, IntEnum, auto
from functools import cache
from typing import NamedTuple

_ARITHMETIC = ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "matmul")
_BITWISE = ("and", "or", "xor")
_ALIASES = {
    **{f"i{name}": name for name in _ARITHMETIC + _BITWISE},
    **{f"r{name}": name for name in ("add", "mul", *_BITWISE)},  # these commute
    **{f"bitwise_{name}": name for name in _BITWISE},
    "truediv": "div",
    "itruediv": "div",
    "true_divide": "div",
    "divide": "div",
    "rtruediv": "rdiv",
    "floor_divide": "floordiv",
    "multiply": "mul",
    "subtract": "sub",
    "negative": "neg",
    "concat": "cat",
    "concatenate": "cat",
    "clip": "clamp",
    # MindSpore's primitives
    **{f"reduce_{name}": name for name in ("sum", "mean", "max", "min", "prod")},
    "mat_mul": "matmul",
    "batch_mat_mul": "bmm",
    "real_div": "div",
    "dense": "linear",
    "muls": "mul",
}
_SIGNS = re.compile(r"__(i?)(?:true)?(add|sub|mul|div|matmul|pow|eq|ne|lt|le|gt|ge)__")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")  # not within `ReLU` or `Conv2D`

# Their outputs are whatever the allocator left there.
ALLOCATORS = frozenset(
    {"empty", "empty_like", "empty_strided", "empty_with_format", "new_empty", "new_empty_strided"}
)

# They read only the shape of their first argument, or overwrite it whole.
IGNORES_FIRST_INPUT = ALLOCATORS | {
    "bernoulli_", "copy_", "fill_", "full_like", "new_full", "new_ones", "new_tensor", "new_zeros",
    "normal_", "ones_like", "rand_like", "randn_like", "random_", "uniform_", "zero_", "zeros_like",
}  # fmt: skip


class Family(IntEnum):
    """How an operator passes an error on."""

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


class Trait(Flag):
    NONE = 0
    REARRANGES = auto()  # moves or converts elements; its arguments are spelled in many ways
    COMMUTES = auto()
    WEIGHTED = auto()  # every tensor that it takes after the first is a weight
    ACTIVATION = auto()  # no two of these are one function under two names
    APPROXIMATED = auto()  # libraries compute it by polynomials or tables
    ADDS_UP = auto()  # many elements into one, without dividing by their number
    WRITES_INTO = auto()  # some elements of its first argument
    AT_INDICES = auto()  # it writes where indices say, and they may repeat
    PER_TOKEN = auto()  # a norm over each token's channels
    PER_CHANNEL = auto()  # a norm over each channel's tokens
    POWER = auto()
    POLE = auto()  # infinite at some finite input
    CLIPS = auto()  # gives a limit in place of an infinity
    CONVOLVES = auto()
    CONV_TF32 = auto()  # the TF32 or HF32 switch for convolutions governs it
    MATMUL_TF32 = auto()  # the one for matrix products does


class OpInfo(NamedTuple):
    family: Family = Family.UNKNOWN
    traits: Trait = Trait.NONE
    unfused: str = ""  # the operators with which the same work ends when it is written out


F, T = Family, Trait
_LAYER = T.WEIGHTED | T.MATMUL_TF32
_CONVOLUTION = T.WEIGHTED | T.CONVOLVES | T.CONV_TF32
_CURVE = T.ACTIVATION | T.APPROXIMATED

# By a pattern for the plain name. The first row that matches holds.
# fmt: off
_TABLE = {
    "to|astype|cast|float|typeas|clone|contiguous|detach": OpInfo(F.COPY, T.REARRANGES),
    "view|viewas|reshape|(un)?flatten|(un)?squeeze|expanddims": OpInfo(F.COPY, T.REARRANGES),
    "tocopy|cuda|npu|cpu|type|half|bfloat16|double|identity|unsafeview": OpInfo(F.COPY),
    "getitem|transpose|t|permute|swapaxes|expand|broadcastto": OpInfo(F.MOVE, T.REARRANGES),
    "embedding": OpInfo(F.MOVE, T.WEIGHTED, "gather index_select getitem"),
    "expandas|repeat(interleave)?|tile|cat|stack|split|chunk|unbind|narrow|select|slice"
    "|gather|index(select)?|roll|flip|pad|where|maskedfill|tri[lu]|movedim|neg": OpInfo(F.MOVE),
    "indexcopy|(unsafe)?indexput(impl)?|put|scatter": OpInfo(traits=T.WRITES_INTO | T.AT_INDICES),
    "maskedscatter|setitem": OpInfo(traits=T.WRITES_INTO),

    "add": OpInfo(F.SUM, T.COMMUTES),
    "biasadd": OpInfo(F.SUM, T.ADDS_UP | T.WEIGHTED),
    "sum|cumsum": OpInfo(F.SUM, T.ADDS_UP),
    r"addn|r?sub|mean|(all)?reduce|reducescatter\w*|(index|scatter)add|lerp|kldiv"
    r"|(adaptive)?avgpool\dd|addc(mul|div)": OpInfo(F.SUM),
    "mul": OpInfo(F.PRODUCT, T.COMMUTES),
    "pow|square": OpInfo(F.PRODUCT, T.POWER),
    "r?div|rsqrt|reciprocal": OpInfo(F.PRODUCT, T.POLE),
    "sqrt": OpInfo(F.PRODUCT),
    "and|or|xor|eq|ne": OpInfo(traits=T.COMMUTES),

    "linear": OpInfo(F.CONTRACTION, _LAYER, "add bias_add matmul addmm einsum"),
    "addmm": OpInfo(F.CONTRACTION, _LAYER, "add bias_add"),
    "(batch)?matmul(ext)?|(b|grouped)?mm|baddbmm|einsum|(add)?mv|dot":
        OpInfo(F.CONTRACTION, T.MATMUL_TF32),
    r"conv(transpose)?\dd|convolution": OpInfo(F.CONTRACTION, _CONVOLUTION, "add bias_add"),
    "lstm|gru|rnn(tanh|relu)?": OpInfo(traits=T.CONV_TF32 | T.APPROXIMATED),  # as in cuDNN
    r"(lstm|gru|rnn\w*)cell": OpInfo(traits=T.MATMUL_TF32 | T.APPROXIMATED),
    "bilinear|tensordot|cdist": OpInfo(traits=T.MATMUL_TF32),

    r"\w*layernorm(ext)?": OpInfo(F.NORMALISATION, T.WEIGHTED | T.PER_TOKEN, "add mul div"),
    r"\w*rmsnorm(ext)?": OpInfo(F.NORMALISATION, T.WEIGHTED | T.PER_TOKEN, "mul div"),
    r"\w*batchnorm(\dd|ext)?": OpInfo(F.NORMALISATION, T.WEIGHTED | T.PER_CHANNEL, "add"),
    r"\w*(group|instance)norm(\dd|ext)?": OpInfo(F.NORMALISATION, T.WEIGHTED),
    "normalize": OpInfo(F.NORMALISATION),

    "gelu|silu": OpInfo(F.SMOOTH, _CURVE, "mul"),
    "softplus|mish|s?elu|tanh|sigmoid": OpInfo(F.SMOOTH, _CURVE),
    r"\w*(gelu|silu)(activation)?|celu|erf": OpInfo(F.SMOOTH, T.APPROXIMATED),
    "swiglu": OpInfo(traits=T.APPROXIMATED, unfused="mul"),
    "rotarymul": OpInfo(unfused="add"),
    "(leaky)?relu6?|hard(sigmoid|swish)": OpInfo(F.KINKED, T.ACTIVATION),
    "prelu": OpInfo(F.KINKED, T.WEIGHTED),
    "m(ax|in)imum": OpInfo(F.KINKED, T.COMMUTES),
    "clamp(min|max)?": OpInfo(F.KINKED, T.CLIPS),
    "nantonum": OpInfo(traits=T.CLIPS),
    r"hardtanh|abs|a?(max|min)|(adaptive)?maxpool\w*|topk|sort|median|l1loss"
    "|threshold": OpInfo(F.KINKED),
    "sign|sgn|round|floor|ceil|trunc|frac|floordiv|f?mod|remainder": OpInfo(F.STEP),
    r"\w*quantize\w*": OpInfo(F.STEP),

    "softmax": OpInfo(F.EXPONENTIAL, unfused="div"),
    "crossentropy": OpInfo(F.EXPONENTIAL, unfused="nll_loss mean div neg"),
    "log(1p|2|10)?": OpInfo(F.EXPONENTIAL, T.POLE | T.APPROXIMATED),
    "exp|expm1|logsigmoid": OpInfo(F.EXPONENTIAL, T.APPROXIMATED),
    r"(safe|log)softmax|logsumexp|(binary)?crossentropy\w*|ctcloss": OpInfo(F.EXPONENTIAL),
    "atanh": OpInfo(traits=T.POLE | T.APPROXIMATED),
    "sin|cos|polar": OpInfo(F.PERIODIC, T.APPROXIMATED),
    r"\w*(attention|attn)\w*": OpInfo(F.ATTENTION, T.MATMUL_TF32, "matmul einsum"),
    "mseloss": OpInfo(F.DISTANCE, unfused="mean"),
    "(smoothl1|huber)loss": OpInfo(F.DISTANCE),
    r"\w*dropout\w*|droppath|rand(n|int|perm)?(like)?|bernoulli|multinomial|normal|uniform"
    "|exponential|gumbelsoftmax": OpInfo(F.RANDOM),
    "is(nan|inf|finite|posinf|neginf)": OpInfo(F.TEST),
}
# fmt: on

# Operators that do one job under several names.
_SYNONYMS = {
    "view": "reshape",
    "permute": "transpose",
    "swapaxes": "transpose",
    "expand_dims": "unsqueeze",
    "broadcast_to": "expand",
    "bmm": "matmul",
    "mm": "matmul",
    "astype": "to",
    "cast": "to",
    "logical_and": "and",
    "logical_or": "or",
    "logical_not": "invert",
    "swish": "silu",
    "max_pool": "max_pool2d",
    "avg_pool": "avg_pool2d",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "gather_d": "gather",
    "gather_elements": "gather",
    "flash_attention_score": "attention",
    "fusion_attention": "attention",
    "scaled_dot_product_attention": "attention",
}

# The names of positional arguments, by the operator's own spelling: MindSpore's primitives
# are in CamelCase, and order theirs differently from the functions.
_SIGNATURES = {
    spelling: names.split()
    for spellings, names in {
        "linear dense Dense": "input weight bias",
        "addmm": "bias input weight",
        "BiasAdd bias_add": "product bias",
        "layer_norm LayerNormExt": "input normalized_shape weight bias eps",
        "LayerNorm": "input weight bias begin_norm_axis begin_params_axis eps",
        "rms_norm": "input normalized_shape weight eps",
        "RmsNorm npu_rms_norm": "input weight eps",
        "batch_norm": "input running_mean running_var weight bias training momentum eps",
        "BatchNorm": "input weight bias running_mean running_var",
        "group_norm GroupNorm": "input num_groups weight bias eps",
        "conv1d conv2d conv3d": "input weight bias stride padding dilation groups",
        "Conv2D Conv3D": "input weight",
        "embedding Embedding": "input weight padding_idx",
        "Gather": "weight input dim",
        "softmax log_softmax Softmax LogSoftmax": "input dim",
        "sum mean ReduceSum ReduceMean": "input dim keepdim",
        "dropout": "input p training",
        "cross_entropy nll_loss": "input target weight",
        "scaled_dot_product_attention": "query key value attn_mask dropout_p is_causal",
        "flash_attention_score": "query key value head_num",
        "npu_fusion_attention": "query key value head_num input_layout",
    }.items()
    for spelling in spellings.split()
}

_VALUE_NAMES = {
    "gamma": "weight",
    "beta": "bias",
    "embedding_table": "weight",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
    "epsilon": "eps",
    "variance_epsilon": "eps",
    "axis": "dim",
    "is_training": "training",
    "keep_dims": "keepdim",
    "keepdims": "keepdim",
    "atten_mask": "attn_mask",
    "scalar_value": "scale",
    "pre_tockens": "pre_tokens",
    "next_tockens": "next_tokens",
}
_LAYER_TYPE = re.compile(
    "layernorm|rmsnorm|batchnorm|groupnorm|embedding|dropout|softmax|attention|gelu|silu|relu"
    "|linear|dense"
)
_LOSSES = ("loss", "cross_entropy", "crossentropy", "kl_div")


@cache
def op_info(operator: str) -> OpInfo:
    name = plain_name(operator)
    return next((info for names, info in _TABLE.items() if re.fullmatch(names, name)), OpInfo())


def family_of(operator: str) -> Family:
    return op_info(operator).family


@cache
def has_trait(operator: str, trait: Trait) -> bool:
    return bool(op_info(operator).traits & trait)


@cache
def is_loss(operator: str) -> bool:
    return any(word in canonical_name(operator) for word in _LOSSES)


def bare_name(operator: str) -> str:
    """`Tensor.add_` gives `add_`."""
    return operator.rpartition(".")[2]


def without_underscores(name: str) -> str:
    """Captures call `a + b` `add`, as torch reports it, where msprobe's names have `__add__`."""
    return _SIGNS.sub(lambda found: found[2] + "_" * len(found[1]), name)


@cache
def is_in_place(operator: str) -> bool:
    name = bare_name(operator)
    if name.startswith("__"):
        return name[2:3] == "i" and name[3:-2] in _ARITHMETIC + _BITWISE
    return name.endswith("_")


@cache
def canonical_name(operator: str) -> str:
    """`Tensor.__imul__`, `Tensor.mul_` and `Torch.multiply` all give `mul`.

    MindSpore's `RmsNorm` and `LayerNormExt` and Ascend's `npu_rms_norm` give torch's names.
    """
    name = _WORD_START.sub("_", bare_name(operator)).strip("_").lower()
    name = name.removeprefix("npu_").removesuffix("_ext")
    return _ALIASES.get(name, name)


@cache
def plain_name(operator: str) -> str:
    """`Functional.layer_norm`, the class `LayerNorm` and its backward kernel are all one."""
    return re.sub("_|backward(_data)?$|grad$", "", canonical_name(operator))


@cache
def job_of(operator: str) -> str:
    """`Tensor.view` and `Primitive.reshape.Reshape` both give `reshape`."""
    name = canonical_name(operator)
    return _SYNONYMS.get(name, name)


@cache
def value_name(key: str) -> str:
    """`gamma` gives `weight`, and `self.epsilon` gives `self.eps`."""
    return ".".join(_VALUE_NAMES.get(part, part) for part in key.split("."))


@cache
def argument_name(operator: str, key: str) -> str:
    """The name of an operator's argument, however it was passed; its position if that is all."""
    position, dot, inner = key.partition(".")
    names = _SIGNATURES.get(operator.rpartition(".")[2], [])
    if position.isdecimal() and int(position) < len(names):
        return names[int(position)] + dot + inner
    return value_name(key)


@cache
def layer_type(class_name: str) -> str:
    """`Dense` and `ColumnParallelLinear` both give `linear`."""
    known = _LAYER_TYPE.findall(class_name.lower())
    return known[-1].replace("dense", "linear") if known else class_name.lower()
