"""Trains for two steps in graph mode. MindSpore reads its dump settings once in a process."""

import sys

import mindspore
import numpy as np
from mindspore import nn, ops

from probeboard.collector.graph import dump_graph


class Block(nn.Cell):
    def __init__(self, epsilon):
        super().__init__()
        self.fc_in = nn.Dense(8, 8)
        self.norm = nn.LayerNorm((8,), epsilon=epsilon)

    def construct(self, x):
        return x + self.norm(self.fc_in(x)) * 0.5


class Net(nn.Cell):
    def __init__(self, epsilon):
        super().__init__()
        self.blocks = nn.SequentialCell(Block(1e-5), Block(epsilon))
        self.head = nn.Dense(8, 2)

    def construct(self, x):
        return self.head(self.blocks(ops.sqrt(x)))


def train(path, faults):
    dump_graph(path)
    mindspore.set_context(mode=mindspore.GRAPH_MODE)
    random = np.random.default_rng(0)
    net = Net(0.1 if "epsilon" in faults else 1e-5)
    for parameter in net.trainable_params():
        scale = 2 if parameter.name in faults else 1
        parameter.set_data(
            mindspore.Tensor(scale * random.normal(size=parameter.shape), parameter.dtype)
        )
    optimizer = nn.Momentum(net.trainable_params(), 0.01, 0.9)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer)
    for number in range(2):
        x = random.random((4, 8), np.float32) - (number and "negative" in faults)
        step(mindspore.Tensor(x), mindspore.Tensor(random.random((4, 2), np.float32)))


if __name__ == "__main__":
    train(sys.argv[1], sys.argv[2:])
