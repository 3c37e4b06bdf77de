"""What frameworks call the same operator, argument, parameter or class."""

import re
from functools import cache

from probeboard.core.operators import canonical_name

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

# They move or convert elements, and their arguments are spelled in many ways.
REARRANGING = frozenset(
    {"reshape", "transpose", "t", "flatten", "unflatten", "squeeze", "unsqueeze", "expand",
     "contiguous", "clone", "detach", "to", "float", "type_as", "view_as", "getitem"}
)  # fmt: skip
COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "maximum", "minimum", "eq", "ne"})
_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")
WEIGHTED = frozenset(
    {"linear", "addmm", "embedding", "layer_norm", "rms_norm", "batch_norm", "group_norm",
     *_CONVOLUTIONS}
)  # fmt: skip

# For each fused operator, the operators with which the same work ends when it is written out.
UNFUSED_ENDINGS = {
    "attention": {"matmul", "einsum"},
    "linear": {"add", "bias_add", "matmul", "addmm", "einsum"},
    **{fused: {"add", "bias_add"} for fused in ("addmm", *_CONVOLUTIONS)},
    "embedding": {"gather", "index_select", "getitem"},
    "layer_norm": {"add", "mul", "div"},
    "rms_norm": {"mul", "div"},
    "batch_norm": {"add"},
    "gelu": {"mul"},
    "silu": {"mul"},
    "swiglu": {"mul"},
    "rotary_mul": {"add"},
    "softmax": {"div"},
    "cross_entropy": {"nll_loss", "mean", "div", "neg"},
    "mse_loss": {"mean"},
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
        " ".join(_CONVOLUTIONS): "input weight bias stride padding dilation groups",
        "Conv2D Conv3D": "input weight",
        "embedding Embedding": "input weight padding_idx",
        "Gather": "weight input dim",
        "softmax log_softmax Softmax LogSoftmax": "input dim",
        "sum mean ReduceSum ReduceMean": "input dim keepdim",
        "dropout": "input p training",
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

_FAMILY = re.compile(
    "layernorm|rmsnorm|batchnorm|groupnorm|embedding|dropout|softmax|attention|gelu|silu|relu"
    "|linear|dense"
)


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
def family_of(class_name: str) -> str:
    """`Dense` and `ColumnParallelLinear` both give `linear`."""
    known = _FAMILY.findall(class_name.lower())
    return known[-1].replace("dense", "linear") if known else class_name.lower()
