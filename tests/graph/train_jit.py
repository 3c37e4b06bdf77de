"""A training step under `jit`: no cell has a scope, and MindSpore renumbers the kernels."""

import sys

import mindspore
import numpy as np
from mindspore import nn

from probeboard.collector.graph import dump_graph


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)
        self.norm = nn.BatchNorm2d(4)
        self.head = nn.Dense(256, 5)

    def construct(self, x):
        return self.head(self.norm(self.conv(x)).reshape(4, -1))


def train(path, rate):
    dump_graph(path)
    mindspore.set_seed(0)
    net, criterion = Net().set_train(), nn.CrossEntropyLoss()
    optimizer = nn.Adam(net.trainable_params(), rate)

    def loss_of(x, y):
        return criterion(net(x), y)

    gradients_of = mindspore.grad(loss_of, None, optimizer.parameters)

    @mindspore.jit
    def step(x, y):
        return optimizer(gradients_of(x, y))

    x = np.random.default_rng(0).random((4, 3, 8, 8), np.float32)
    step(mindspore.Tensor(x), mindspore.Tensor([0, 1, 2, 3], mindspore.int32))


if __name__ == "__main__":
    train(sys.argv[1], float(sys.argv[2]))
