"""Captures each kind of compiled region into the working folder, with msprobe's level L2 on."""

import contextlib
import sys

import mindspore as ms
import numpy as np

from probeboard.collector import Probe
from probeboard.compat.mindspore import PrecisionDebugger

debugger = PrecisionDebugger(task="tensor", level="L2", dump_path="kernels")
with contextlib.suppress(SystemError):  # its first number, under NumPy 2
    ms.Tensor([0.0]) + 1

net = ms.nn.SequentialCell(ms.nn.Dense(4, 3, weight_init="ones", bias_init="zeros"), ms.nn.ReLU())
ones = ms.Tensor(np.ones((2, 4), np.float32))

for mode in ("ast", "trace", "bytecode")[: 3 if sys.version_info < (3, 12) else 2]:

    @ms.jit(capture_mode=mode)
    def region(x):
        return ms.ops.mul(net(x), 2)

    with Probe(net, mode) as probe:
        for _ in range(2):
            with probe.step():
                region(ones) + 1

ms.set_context(mode=ms.GRAPH_MODE)
debugger.start(net)
with Probe(net, "graph") as probe, probe.step():
    net(ones)
debugger.stop()
debugger.step()
