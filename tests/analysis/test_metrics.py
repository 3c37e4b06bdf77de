"""Both paths for tensor metrics, against the formulas in float64."""

import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from probeboard.analysis.compare import compare_traces
from probeboard.analysis.measure import compare_arrays
from tests.support.captures import capture_of

BOTH_PATHS = pytest.mark.parametrize("fused", [False, True], ids=["numpy", "fused"])
DTYPE_PAIRS = [
    (np.float32, np.float32),
    (ml_dtypes.bfloat16, np.float32),
    (np.float16, np.float32),
    (np.float16, ml_dtypes.bfloat16),
    (ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16),
]


def reference(target, golden):
    t, g = target.astype(np.float64).ravel(), golden.astype(np.float64).ravel()
    relative = np.abs(t - g) / np.where(g == 0, np.finfo(np.float32).eps, np.abs(g))
    distance = np.linalg.norm(t - g)
    cosine = t @ g / np.linalg.norm(t) / np.linalg.norm(g)
    shares = (relative < 0.001).mean(), (relative < 0.005).mean()
    largest = np.abs(t - g).max(), relative.max()
    return cosine, distance, *largest, *shares, distance / np.linalg.norm(g)


@BOTH_PATHS
@pytest.mark.parametrize(("ours", "theirs"), DTYPE_PAIRS)
@given(shape=st.lists(st.integers(2, 45), min_size=1, max_size=3), seed=st.integers(0, 99))
def test_metrics_equal_the_reference(fused, ours, theirs, shape, seed):
    random = np.random.default_rng(seed)
    golden = random.normal(1, 1, size=shape)
    golden.flat[0] = 0
    target = (golden + random.normal(size=shape) * 1e-3).astype(ours)
    golden = golden.astype(theirs, order="F" if seed % 2 else "C")
    metrics = compare_arrays(target, golden, fused=fused)
    assert metrics[:7] == pytest.approx(reference(target, golden), rel=1e-9)


@BOTH_PATHS
def test_nonfinite_elements_are_counted_and_opposite_infinities_conflict(fused):
    target = np.array([1, np.nan, np.inf, 5, 5, 5, 5, 5, 5, np.inf], np.float32)
    golden = np.array([1, np.nan, -np.inf, 5, 5, 5, 5, 5, 5, 2], np.float32)
    metrics = compare_arrays(target, golden, fused=fused)
    assert (metrics.target_nan, metrics.target_inf) == (1, 2)
    assert (metrics.golden_nan, metrics.golden_inf) == (1, 1)
    assert metrics.conflicts == 2
    assert math.isnan(metrics.cosine)
    assert not metrics.equal


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("size", [7, 8, 9, 1003])
def test_the_paths_agree_on_unaligned_data_with_a_flaw_at_its_end(dtype, size):
    golden = np.arange(200, 200 + size).astype(dtype)  # 1 in 200 is just at a threshold
    target = np.frombuffer(bytearray(b"x" + (golden + 1).tobytes()), dtype, offset=1)
    for last in (0, np.nan):
        target[-1] = last
        fused, plain = (compare_arrays(target, golden, fused=one) for one in (True, False))
        assert fused == pytest.approx(plain, rel=1e-12, nan_ok=True)


def test_integers_that_differ_past_53_bits_are_not_equal():
    assert not compare_arrays(np.array([2**60 + 1]), np.array([2**60])).equal


@BOTH_PATHS
def test_memory_does_not_grow_with_the_tensor(fused):
    golden = np.ones((4096, 2048), np.float32)
    target = np.ones((2048, 4096), np.float32).T
    target[-1, -1] = 3
    compare_arrays(target[:2, :2], golden[:2, :2], fused=fused)  # compiles the kernel
    tracemalloc.start()
    metrics = compare_arrays(target, golden, fused=fused)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert metrics.max_absolute == 2
    assert peak < golden.nbytes / 3


def test_sketches_give_no_cosine_against_zeros(tmp_path):
    zeros, ones = (
        capture_of(tmp_path / str(value), lambda value=value: torch.full((64,), value).neg())
        for value in (0.0, 1.0)
    )
    measures = compare_traces(zeros, ones).measures
    assert measures.error[-1] == pytest.approx(1, abs=1e-4)  # it is an estimate
    assert math.isnan(measures.cosine[-1])
