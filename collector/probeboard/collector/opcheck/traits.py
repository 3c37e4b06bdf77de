"""How torch's kernels round, and which of their results are defined.

What an operator does is in `core/operators.py`. These sets name kernels, since a backward kernel
often rounds otherwise than its forward one. Any other kernel gets the general rule.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from probeboard.collector.opcheck.case import Case, Results
from probeboard.collector.opcheck.host import values_of
from probeboard.collector.opcheck.operators import Arguments
from probeboard.collector.pytorch.precision import allows_tf32
from probeboard.core.opcheck.blocks import Array
from probeboard.core.operators import Family, Trait, family_of, has_trait


def _stems(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They move, choose or convert values, so nothing but the right rounding will do.
EXACT = _stems(
    """
    _to_copy abs amax amin cat clone constant_pad_nd convert_element_type copy embedding flip full
    full_like gather index index_select masked_select neg ones ones_like relu repeat roll
    scalar_tensor select_backward slice_backward sort stack topk tril triu zero zeros zeros_like
    """
)
# Sound kernels add these up in float32, and round once or twice, as they do matrix products.
_WIDE_SUMS = _stems("convolution mean nansum sum")
# The one result that is defined. The others are scratch space, or vectors of either sign.
_DEFINED_RESULT = {
    **dict.fromkeys(("_ctc_loss", "_embedding_bag", "_embedding_bag_forward_only"), "0"),
    **dict.fromkeys(("_linalg_eigh", "log_sigmoid_forward", "multilabel_margin_loss_forward"), "0"),
    "_linalg_svd": "1",
}
# Another library may order, pivot or sign these in its own way.
_FACTORISATIONS = _stems(
    "geqrf linalg_eig linalg_ldl_factor_ex linalg_lu linalg_lu_factor_ex linalg_qr"
)
_OVERLAPPING = re.compile(r"upsample_|avg_pool3d|[123]d_(with_indices_)?backward")
_TF32_UNIT = 2.0**-10


def compared(case: Case, results: Results) -> Results:
    """Without the results that hold nothing defined."""
    stem = case.operator.stem
    is_inference = "batch_norm" in stem and not (case.setting("training") or case.setting("train"))
    wanted = case.setting("output_mask") or case.setting("grad_input_mask")
    if only := "0" if is_inference and not wanted else _DEFINED_RESULT.get(stem):
        return {key: x for key, x in results.items() if key == only or not key.isdecimal()}
    if stem == "_scaled_dot_product_flash_attention":  # torch 2.1 leaves the rest uninitialised
        return {key: x for key, x in results.items() if key in ("0", "1")}
    skipped = [str(at) for at, is_wanted in enumerate(wanted or ()) if not is_wanted]
    return {key: result for key, result in results.items() if key not in skipped}


def defined_part(case: Case, expected: Results) -> Case:
    """A grouped product leaves what lies past its last group uninitialised."""
    if case.operator.stem != "_grouped_mm" or expected["0"].dim() != 2:
        return case
    rows, columns = expected["0"].shape
    return replace(case, results={"0": case.results["0"][:rows, :columns]})


def is_wide_sum(case: Case) -> bool:
    tensors = (*case.inputs.values(), *case.results.values())
    dtypes = {tensor.dtype for tensor in tensors if tensor.is_floating_point()}
    stem = case.operator.stem
    return (stem in _WIDE_SUMS or _is_matrix_product(stem)) and len(dtypes) == 1


def is_sum_of_products(case: Case) -> bool:
    return case.operator.stem in _WIDE_SUMS or family_of(case.operator.stem) is Family.CONTRACTION


def _is_matrix_product(stem: str) -> bool:
    return family_of(stem) is Family.CONTRACTION and not has_trait(stem, Trait.CONVOLVES)


def licensed_unit(case: Case) -> float:
    """TF32 and HF32 drop bits from float32 products, with the script's consent."""
    stem = case.operator.stem
    if case.device == "cpu" or family_of(stem) is not Family.CONTRACTION:
        return 0.0
    kind = "matmul" if _is_matrix_product(stem) else "conv"
    if case.device == "cuda":
        return _TF32_UNIT * allows_tf32(kind)
    switches = getattr(getattr(torch, case.device, None), kind, None)
    return _TF32_UNIT * bool(getattr(switches, "allow_hf32", False))


def longest_sum(case: Case, key: str) -> float:
    """An upper estimate of the terms in one element, from shapes alone."""
    inputs, stem = list(case.inputs.values()), case.operator.stem
    if case.operator.is_pointwise or stem in EXACT or not inputs:
        return 1
    if case.operator.name.startswith("aten._foreach_"):
        inputs = [case.inputs[f"self.{key.rpartition('.')[2]}"]]
    terms: float = max(
        max(tensor.numel() / max(1, case.results[key].numel()), *tensor.shape, 1)
        for tensor in inputs
    )
    if has_trait(stem, Trait.CONVOLVES):
        terms = max(terms, inputs[0].numel() / max(1, inputs[0].shape[1]))
    if stem in ("linalg_vector_norm", "norm", "powsum"):  # serial on the CPU, so small squares drop
        terms = max(terms, (terms / 1024) ** 2)
    return terms


def narrow_terms(case: Case, key: str, rerun: Callable[[Arguments], Results]) -> Array | None:
    """Each element's terms, if torch's own kernels add them one by one in the result's dtype."""
    stem = case.operator.stem
    if stem in _SCATTERED_SUMS or (has_trait(stem, Trait.AT_INDICES) and _accumulates(case)):
        return values_of(rerun(_counting(case))[key].abs())
    count = _spread_terms if _OVERLAPPING.search(stem) else _NARROW_SUMS.get(stem)
    return None if count is None else np.asarray(count(case, key))


def is_undefined(case: Case, rerun: Callable[[Arguments], Results]) -> bool:
    """Whether other results are as right, as when several values are written to one place."""
    if case.operator.stem in _FACTORISATIONS:
        return case.device != "cpu"
    if not has_trait(case.operator.stem, Trait.AT_INDICES) or _accumulates(case):
        return False
    name = next((name for name in _SOURCES if name in case.arguments), None)
    if name is None:
        return False
    source = case.arguments[name]
    numbers = torch.arange(1, source.numel() + 1).view(source.shape)
    written = torch.zeros(case.arguments["self"].shape, dtype=numbers.dtype)
    kept = next(iter(rerun({**case.arguments, "self": written, name: numbers}).values()))
    offered = case.arguments["index"] if case.operator.stem == "scatter" else source
    return bool(kept.unique().count_nonzero() < offered.numel())


_SOURCES = ("grad_output", "grad", "values", "source", "src")
_SCATTERED_SUMS = _stems("embedding_dense_backward index_add scatter_add col2im unfold_backward")


def _accumulates(case: Case) -> bool:
    return bool(case.setting("accumulate") or case.setting("reduce"))


def _counting(case: Case) -> Arguments:
    """With ones for terms, a sum gives their number."""
    ones = {
        name: torch.ones_like(value, dtype=torch.float64)
        for name, value in case.arguments.items()
        if isinstance(value, torch.Tensor) and value.is_floating_point()
    }
    unscaled = {"alpha": 1, "scale_grad_by_freq": False}
    return {**case.arguments, **ones, **{k: v for k, v in unscaled.items() if k in case.arguments}}


def _shrinkage(case: Case, key: str) -> float:
    return next(iter(case.inputs.values())).numel() / max(1, case.results[key].numel())


def _spread_terms(case: Case, key: str) -> float:
    """Windows and interpolations overlap along each axis."""
    window = case.setting("kernel_size") or [2]
    axes = max(1, case.results[key].dim() - 2)
    overlap = math.prod(window) if len(window) == axes else window[0] ** axes
    return float(max(1, _shrinkage(case, key)) * overlap)


def _norm_backward_terms(case: Case, key: str) -> float:
    return 1 if key == "0" else _shrinkage(case, key)


def _convolution_backward_terms(case: Case, key: str) -> float:
    window = math.prod(case.arguments["weight"].shape[2:])
    return float(window if key == "0" else case.arguments["input"].shape[0])


def _convolution_terms(case: Case, _: str) -> float:
    return float(math.prod(case.arguments["weight"].shape[2:]) if case.setting("transposed") else 1)


_NARROW_SUMS: dict[str, Callable[[Case, str], float]] = {
    "native_layer_norm_backward": _norm_backward_terms,
    "convolution_backward": _convolution_backward_terms,
    "convolution": _convolution_terms,
}
