"""Ascend's sums differ in their last bits from rank to rank, which must not look like a fault."""

from unittest.mock import patch

import numpy as np
import pytest
import torch

import probeboard
from probeboard.collector import Probe
from probeboard.collector.pytorch import device
from probeboard.trace import NORM
from tests.support.captures import Net, trace_of
from tests.support.dumps import call, tensor, write_dump
from tests.support.npu import kernels, on_npu


def train_rank(path, rank, world_size, is_odd=False):
    """Every rank has the same batch, so their gradients agree with no exchange."""
    device.forget()
    torch.manual_seed(0)
    model, batch = Net(64).to("npu"), torch.randn(4, 32, 64).to("npu")
    if is_odd:  # by one bit, which no statistic shows
        kernels.values_of(model.blocks[1].up.weight).view(torch.int32)[3, 3] += 1
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with (
        patch.dict("os.environ", RANK=str(rank), WORLD_SIZE=str(world_size)),
        Probe(model, path, level="module") as probe,
        probe.step(),
        patch.object(kernels, "_UNORDERED", ("linalg_vector_norm",)),  # the model has none
    ):
        model(batch).square().mean().backward()
        optimizer.step()


@on_npu
def test_captures(tmp_path):
    for rank in range(3):
        train_rank(tmp_path / "healthy", rank, 3)
        train_rank(tmp_path / "odd", rank, 3, is_odd=rank == 1)
    norms = [trace_of(tmp_path / "healthy", 0, rank).slots.statistics[:, NORM] for rank in (0, 1)]
    assert not np.array_equal(*norms, equal_nan=True)
    result = probeboard.check_ranks(tmp_path / "healthy")
    assert result.verdict == "clean"
    first = probeboard.check_ranks(tmp_path / "odd").suspects[0]
    assert (first.rank, first.module) == (1, "blocks.1.up")


@pytest.mark.parametrize(("drift", "odd"), [(0, []), (1e-3, [2])])
def test_msprobes_dumps(drift, odd, tmp_path):
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(64, 64))
    for rank in range(4):
        held = weight.copy()
        held[5] += drift * (rank == 2) * (abs(held[5]) < 1)  # its extremes stay
        record = tensor(held, requires_grad=True)
        record["Mean"] += 1e-8 * rank
        record["Norm"] *= 1 + 1e-7 * rank
        x = rng.normal(size=(8, 64))
        module = {**call([tensor(x)], tensor(x @ held.T)), "parameters": {"weight": record}}
        write_dump(tmp_path, {"Module.up.Linear.forward.0": module}, rank=rank)
    result = probeboard.check_ranks(tmp_path)
    assert ([one.rank for one in result.suspects], result.verdict == "clean") == (odd, not odd)
