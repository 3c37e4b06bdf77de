"""Run as a script: trains a MindSpore network in several ways, into the folder that is given."""

import sys
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn

from probeboard.collector import Monitor
from probeboard.compat.grad_probe import for_task


def train(path, watch, blow_up_at=None):
    random = np.random.default_rng(0)
    net = nn.SequentialCell(nn.Dense(8, 8), nn.Tanh(), nn.Dense(8, 8), nn.Tanh(), nn.Dense(8, 1))
    for parameter in net.trainable_params():
        parameter.set_data(ms.Tensor(random.normal(0, 0.3, parameter.shape), ms.float32))
    optimizer, weight = nn.AdamWeightDecay(net.trainable_params(), 1e-2), net[2].weight
    differentiate = ms.value_and_grad(
        lambda x: ((net(x) - x[:, :1]) ** 2).mean(), None, optimizer.parameters
    )
    monitor = watch(net, optimizer)
    for step in range(12):
        if step == blow_up_at:
            weight.set_data(weight * 30)
        before = weight.asnumpy().copy()
        _, gradients = differentiate(ms.Tensor(random.normal(size=(16, 8)), ms.float32))
        optimizer(gradients)
    if monitor:
        monitor.close()
    tensors = {"gradient": gradients[2], "first_moment": optimizer.moments1[2]}
    np.savez(path, update=weight.asnumpy() - before, **{k: v.asnumpy() for k, v in tensors.items()})


def probe(folder, optimizer):
    task = for_task("grad_probe", {"grad_level": "L2"}, folder, None, None)
    task.resume([optimizer])
    return task


if __name__ == "__main__":
    out = Path(sys.argv[1])
    train(out / "plain", lambda *_: None)
    train(
        out / "sound", lambda *parts: Monitor(*parts, out / "sound", modules="*", statistics=True)
    )
    train(out / "blown", lambda *parts: Monitor(*parts, out / "blown"), blow_up_at=8)
    train(out / "probed", lambda _, optimizer: probe(out / "probed", optimizer))
