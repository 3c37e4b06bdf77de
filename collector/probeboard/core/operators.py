"""One spelling for each operator, and what some operators are known to do."""

from __future__ import annotations

import re
from functools import cache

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
