"""TF32 and HF32, imitated on the CPU by cutting the operands of products to 11 bits."""

from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.planted.cases import faulty
from benchmarks.planted.faults import aten
from benchmarks.planted.record import capture
from benchmarks.planted.runs import Run
from probeboard import compare
from probeboard.collector.pytorch.adapter import Adapter

OPERATORS = {"conv": {"convolution", "convolution_backward"}, "matmul": {"mm", "addmm", "bmm"}}


class Truncating(TorchDispatchMode):
    def __init__(self, names):
        super().__init__()
        self.names = names

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        def cut(x):
            if not isinstance(x, torch.Tensor) or x.ndim < 2:
                return x
            bits = aten.bitwise_and(aten.view.dtype(x, torch.int32), -(1 << 13))
            return aten.view.dtype(bits, torch.float32)

        args = map(cut, args) if func.overloadpacket.__name__ in self.names else args
        return func(*args, **kwargs or {})


def judge(folder, run, kind, switches):
    with (
        Truncating(OPERATORS[kind]),
        mock.patch.object(Adapter, "environment", lambda *_: switches),
    ):
        capture(run, folder / "target")
    capture(run.golden, folder / "golden")
    return compare(folder / "target", folder / "golden")


@pytest.mark.parametrize(
    ("architecture", "kind", "mode"), [("conv", "conv", "hf32"), ("llama", "matmul", "tf32")]
)
def test_a_recorded_switch_explains_the_rounding(tmp_path, architecture, kind, mode):
    result = judge(tmp_path, Run(architecture), kind, {f"precision.{kind}_{mode}": True})
    assert result.verdict == "noise"
    assert "TF32 or HF32 was on" in result.warnings[0]


def test_the_switch_for_convolutions_excuses_no_matrix_product(tmp_path):
    switches = {"precision.conv_tf32": True, "precision.matmul_tf32": False}
    assert judge(tmp_path, Run("conv"), "matmul", switches).suspects[0].module == "head"


def test_a_fault_still_shows(tmp_path):
    run = next(run for run in faulty() if run.name == "llama-kernel_scales-fp32-0")
    result = judge(tmp_path, run, "matmul", {"precision.matmul_tf32": True})
    assert result.suspects[0].module == run.fault.module
