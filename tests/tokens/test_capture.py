"""What a capture holds of each token."""

import numpy as np
import pytest
import torch
from torch import nn

import probeboard
from benchmarks.harness import bytes_in
from probeboard.collector import OptionError, Probe
from probeboard.collector.summaries import HOST
from probeboard.core import token_sketch
from tests.support.captures import Net, Wrap, capture_of, trace_of
from tests.support.decoders import TinyLM, documents, passes
from tests.support.npu import on_npu


@pytest.mark.parametrize("width", [1, 7, 64, 5000])
def test_a_token_sketch_is_as_the_format_defines_it(width):
    tokens = np.random.default_rng(0).normal(size=(3, 5, width)).astype(np.float32)
    flat = tokens.reshape(15, width).astype(np.float64)
    for size in (16, 2):
        sums = (flat * token_sketch.weights(width)) @ (
            np.arange(width)[:, None] % size == np.arange(size)
        )
        found = token_sketch.sketch_tokens(tokens.transpose(0, 2, 1), "float32", (0, 2), size)
        assert found == pytest.approx(np.c_[np.linalg.norm(flat, axis=1), sums], abs=1e-4)


@pytest.mark.parametrize("width", [1, 16, 71, 4096, 5003])
def test_tensors_large_enough_for_the_c_kernel_get_the_same_sketches(width):
    tokens = np.random.default_rng(0).normal(size=(width, 4 + 40_000 // width)).astype(np.float32)
    tokens[0, 3] = np.nan
    found = HOST.sketch_tokens(tokens, "float32", (1,), 16)
    expected = token_sketch.sketch_tokens(tokens, "float32", (1,), 16)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert np.flatnonzero(np.isnan(found).any(axis=1)).tolist() == [3]


@on_npu
def test_a_device_gives_the_hosts_tokens(tmp_path):
    found = []
    for device in ("cpu", "npu"):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(50, 40), nn.Linear(40, 50)).to(device, torch.bfloat16)
        ids = torch.arange(12).view(2, 6).to(device)
        with torch.no_grad():
            trace = capture_of(tmp_path / device, lambda: [model(ids), model(ids + 1)], model)  # noqa: B023
        assert not trace.warnings
        tokens, sketched = trace.tokens, trace.tokens.array_of_slot[trace.tokens.array_of_slot >= 0]
        arrays = [*map(tokens.array, [*sketched, tokens.batches[0].log_probs])]
        found.append(
            np.concatenate([*map(np.ravel, arrays), tokens.batches[0].candidates.log_probs.ravel()])
        )
    assert np.allclose(*found, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_at_4096_tokens_a_capture_is_under_a_hundredth_of_the_tensors(record, dtype):
    model = nn.Sequential(nn.Embedding(512, 512), Net(512)).to(dtype)
    ids = torch.randint(512, (4, 1024), generator=torch.manual_seed(0))
    small, large = (
        bytes_in(record(model, lambda model: model(ids), tensors=kept)) for kept in (False, True)
    )
    assert small < large / 100


def test_an_option_names_the_inputs(judged):
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(99, 8)

        def forward(self, gain, text, keep):
            return (self.table(text) * keep[..., None]).cumsum(1) * gain

    def run(model, text):
        model(torch.ones(1, 8), text, text > 0)

    model, text = Odd(), torch.tensor([[0, 0, 5, 6, 7]])
    runs = lambda model: run(model, text), lambda model: run(model, text.roll(-2))
    assert judged(model, *runs).verdict == "diverged"
    assert passes(judged(model, *runs, tokens={"ids": "text", "mask": "keep"}))
    assert "txet is not an argument" in judged(model, *runs, tokens={"ids": "txet"}).warnings[0]
    with pytest.raises(OptionError, match="Did you mean 'mask'"):
        Probe(model, "unused", tokens={"masks": "keep"})


def test_ids_can_be_left_out(record):
    ids = documents(6)[0][None]
    assert (
        trace_of(record(TinyLM(), lambda model: model(ids))).tokens.batches[0].ids.tolist()
        == ids.tolist()
    )
    assert trace_of(record(TinyLM(), lambda model: model(ids), tokens=False)).tokens is None


def test_a_mask_of_something_else_hides_no_token(record):
    model = Wrap(lambda self, ids, mask: self.table(ids), table=nn.Embedding(99, 8))
    ids = torch.arange(6)[None]
    path = record(model, lambda model: model(ids, mask=ids < 3))
    assert trace_of(path).tokens.batches[0].is_real.all()


def test_a_filter_keeps_the_ids_that_the_model_was_given(record):
    ids = torch.stack(documents(6, 6))
    paths = [
        record(TinyLM(), lambda model, rows=rows: model(rows), include="mixers.1")
        for rows in (ids, ids.flip(0))
    ]
    assert passes(probeboard.compare(*paths))
