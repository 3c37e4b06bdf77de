"""One process of a MindSpore job on the CPU. Rank 1 makes a NaN, which reaches rank 0."""

import contextlib

import mindspore as ms
from mindspore import communication, nn, ops

from probeboard.collector import Probe

with contextlib.suppress(SystemError):  # its first number, under NumPy 2
    ms.Tensor([0.0]) + 1


class Exchange(nn.Cell):
    def construct(self, x):
        total = ops.AllReduce()(x)
        [shared] = ops.Broadcast(1)((x,))
        return ops.AllReduce()(ops.log(1.5 - x)) + total + shared


communication.init("mccl")
net = Exchange()
with Probe(net, "capture") as probe, probe.step():
    net(ms.Tensor([1.0 + communication.get_rank()] * 4)).asnumpy()
