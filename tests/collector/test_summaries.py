"""Statistics, counts and sketches against plain float64, on the host and as a device makes them."""

import math
import shutil

import numpy as np
import pytest
import torch

from probeboard.collector import Probe
from probeboard.collector.pytorch.device import DEVICE
from probeboard.collector.summaries import HOST, Elements, Summaries, fused, host, pieces
from probeboard.core import dtypes
from probeboard.core.sketch import TILE, WIDTH, sketch
from tests.support.cli import result_of

BACKENDS = {"numpy": HOST, "fused": HOST, "device": DEVICE}


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    """On the host, tensors of every size go one way."""
    if request.param == "fused" and not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    monkeypatch.setattr(fused, "_LEAST_ELEMENTS", 0 if request.param == "fused" else math.inf)
    assert bool(fused.kernels_for(1)) == (request.param == "fused")
    return request.param


def summary_of(tensor, backend, within=None):
    dtype = dtypes.normalise(str(tensor.dtype))
    array = tensor if backend == "device" else DEVICE.to_host(tensor)
    summaries = Summaries()
    summaries.add(Elements(array, dtype, BACKENDS[backend], within))
    table, sketches = summaries.take().finish()
    return table[0], sketches[0]


def reference(tensor):
    dtype, x = dtypes.normalise(str(tensor.dtype)), tensor.double().numpy()
    mask_at, largest = dtypes.mask_threshold(dtype), dtypes.float_format(dtype).largest
    finite = np.isfinite(x)
    with np.errstate(all="ignore"):
        numbers = [x.max(), x.min(), x.mean(), np.linalg.norm(x.ravel())]
    chosen = [np.isnan(x), x == np.inf, x == -np.inf, x == 0, finite & (x <= mask_at)]
    counts = [one.sum() for one in (*chosen, finite & (abs(x) == largest))]
    return [*numbers, np.linalg.norm(x[finite & (x > mask_at)]), *counts], sketch(x, 0, mask_at)


def distance(a, b):
    return np.linalg.norm(a.astype(float) - b) / np.linalg.norm(b)


@pytest.mark.parametrize("size", [1, 700, 4096, 9000, TILE + 5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_summaries_match_float64(backend, size, dtype):
    limits = torch.finfo(dtype)
    oddities = [[], [0, -0.0], [math.nan], [math.nan, math.inf], [-math.inf], [math.inf, -math.inf]]
    oddities += [] if dtype == torch.float64 else [[limits.min, limits.min * 0.95, 1]]
    oddities += [[limits.max]] if dtype == torch.float16 else []
    for odd in oddities:
        tensor = torch.randn(size, generator=torch.Generator().manual_seed(size)).add(0.5).to(dtype)
        tensor[1 : 1 + len(odd)] = torch.tensor(odd[: size - 1], dtype=dtype)
        (table, ours), (expected, theirs) = summary_of(tensor, backend), reference(tensor)
        assert table.tolist() == pytest.approx(expected, rel=5e-7, abs=1e-7, nan_ok=True), odd
        assert distance(ours, theirs) < 5e-7, odd


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_norm_of_extreme_values_neither_vanishes_nor_overflows(backend, scale):
    tensor = torch.full((10_000,), scale)
    assert summary_of(tensor, backend)[0][3] / scale == pytest.approx(100, rel=1e-6)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int64])
def test_integers_and_booleans(backend, dtype):
    tensor = torch.arange(-50, 5000).clamp(max=100).to(dtype)
    assert summary_of(tensor, backend)[0].tolist() == pytest.approx(reference(tensor)[0])


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("piece", [pieces.MAX_ELEMENTS, 5000])
def test_the_sketches_of_shards_add_up_to_the_whole(backend, axis, piece, monkeypatch):
    monkeypatch.setattr(pieces, "MAX_ELEMENTS", piece)
    whole = torch.randn(5, 61, 901, generator=torch.Generator().manual_seed(0))
    total, offset = 0, [0, 0, 0]
    for shard in whole.chunk(2, axis):
        table, part = summary_of(shard, backend, (tuple(whole.shape), tuple(offset)))
        assert table.tolist() == pytest.approx(reference(shard)[0], rel=1e-6, abs=1e-8)
        total += part
        offset[axis] += shard.shape[axis]
    assert distance(total, sketch(whole.numpy())) < 1e-6


@pytest.mark.parametrize("backend", ["numpy", "fused"], indirect=True)
def test_a_fingerprint_changes_with_any_element_or_its_place(backend):
    size = 3 * 8 * WIDTH + 21  # whole rows of words, a short one, and odd bytes
    ones = [np.zeros(size, np.uint8) for _ in range(7)]
    for one, place in zip(ones, (0, 1, 8, 8 * WIDTH, size - 21, size - 1), strict=False):
        one[place] = 1
    found = list(map(host.fingerprint, ones))
    assert len(set(found)) == len(ones)
    assert found == [host.fingerprint(np.append(one[:1], one)[1:]) for one in ones]  # unaligned


@pytest.mark.parametrize("compiler", ["false", "true", "no-such-compiler", "'"])
def test_a_compiler_that_fails_leaves_the_work_to_numpy(compiler, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    assert fused._compiled.__wrapped__() is None


def test_sums_in_another_order_are_no_finding(tmp_path, monkeypatch):
    for name, least in (("fused", 0), ("numpy", math.inf)):
        monkeypatch.setattr(fused, "_LEAST_ELEMENTS", least)
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(256, 700), torch.nn.Linear(700, 256))
        optimizer = torch.optim.AdamW(model.parameters())
        with Probe(model, tmp_path / name) as probe, probe.step():
            model(torch.randn(64, 256)).square().mean().backward()
            optimizer.step()
    assert result_of("compare", tmp_path / "fused", tmp_path / "numpy")["suspects"] == []


def test_the_sketch_estimates_every_shape_of_error():
    rng = np.random.default_rng(0)
    golden = rng.normal(size=(WIDTH, WIDTH))
    rows, columns = np.indices(golden.shape)
    for error in (
        1e-6 * rng.normal(size=golden.shape),
        (rows == 3) * (columns == 5),
        columns == 7,
        rows == 900,
        np.ones_like(golden),
        golden.T - golden,
        golden[::-1] - golden,
    ):
        estimate = np.linalg.norm(sketch(golden + error) - sketch(golden))
        assert 0.7 < estimate / np.linalg.norm(error) < 1.3


def test_the_sketch_is_what_the_format_defines():
    """Stored captures depend on these numbers, so they can never change."""

    def hashed(stream, index):
        z = ((stream << 40) + index) * 0x9E3779B97F4A7C15 % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    def sign(stream, index):
        return -1 if hashed(stream, index) >> 63 else 1

    for index in (0, 1022, 261_376 * 5 + 77, 2**33):
        tile, within = divmod(index, 261_376)
        row, column = divmod(index, 1021)
        expected = [
            sign(1, hashed(2, tile) % 261_376 + within)
            * (
                0.9**0.5 * sign(3, 64 * column + k)
                + 0.1**0.5 * sign(3, 64 * (1021 + row % 1021) + k)
            )
            / 8
            for k in range(64)
        ]
        assert sketch(np.ones(1), index).tolist() == pytest.approx(expected)
