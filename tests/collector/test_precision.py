"""torch's switches for float32 products, however a script sets them."""

import pytest
import torch

from probeboard.collector.pytorch.adapter import _DEVICE_FACTS, _FACTS, _fact


@pytest.fixture
def switches():
    backends = torch.backends
    holders = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)
    before = [holder.fp32_precision for holder in holders]
    yield holders
    for holder, precision in zip(holders, before, strict=True):
        holder.fp32_precision = precision


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        (("none", "tf32", "none"), [False, True, "highest"]),
        (("tf32", "ieee", "none"), [True, False, "high"]),
        (("ieee", "ieee", "bf16"), [False, False, "medium"]),
    ],
)
def test_fp32_precision_is_recorded_under_the_older_names(switches, chosen, expected):
    for holder, precision in zip(switches, chosen, strict=True):
        holder.fp32_precision = precision
    facts = _FACTS | _DEVICE_FACTS["cuda"]
    names = ("matmul_tf32", "conv_tf32", "float32_matmul")
    assert [_fact(torch, facts[f"precision.{name}"]) for name in names] == expected
