"""A MindSpore program that knows nothing of Probeboard."""

from contextlib import suppress

import mindspore as ms
import numpy as np
from mindtorch.torch.nn import Module  # the test's stand-in


class Net(Module):
    def __init__(self):
        super().__init__()
        self.head = ms.nn.Dense(4, 2)

    def forward(self, x):
        return self.head(x)


with suppress(SystemError):  # once, under NumPy 2
    ms.Tensor([1.0]) * 2
net, x = Net(), ms.Tensor(np.ones((3, 4), np.float32))
with_loss = ms.nn.WithLossCell(net, ms.nn.MSELoss())
train = ms.nn.TrainOneStepCell(with_loss, ms.nn.SGD(net.trainable_params(), 0.1))
for _ in range(5):
    train(x, x[:, :2])
