"""Real MindSpore runs."""

import zlib

import numpy as np
import pytest

from probeboard.collector import Monitor
from probeboard.collector.run import Destination
from probeboard.compat.grad_probe import for_task
from probeboard.core.history import Quantity, sample_of
from probeboard.readers import find_dump
from tests.monitor.runs import first_suspect, site
from tests.support.cli import result_of
from tests.support.ports import ms, nn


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
    for step in range(7):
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
    task = for_task("grad_probe", {"grad_level": "L2"}, Destination(folder), None, None)
    task.resume([optimizer])
    return task


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    out = tmp_path_factory.mktemp("mindspore")
    train(out / "plain", lambda *_: None)
    train(
        out / "sound", lambda *parts: Monitor(*parts, out / "sound", modules="*", statistics=True)
    )
    train(out / "blown", lambda *parts: Monitor(*parts, out / "blown"), blow_up_at=5)
    train(out / "probed", lambda _, optimizer: probe(out / "probed", optimizer))
    return out


def test_values_are_right_and_training_is_bit_identical(runs):
    plain, watched = np.load(runs / "plain.npz"), np.load(runs / "sound.npz")
    assert all(np.array_equal(plain[key], watched[key]) for key in plain)
    history = find_dump(runs / "sound").logs[0].read()
    for quantity in (Quantity.GRADIENT, Quantity.UPDATE, Quantity.FIRST_MOMENT):
        norm = history.curves(quantity, "norm", ["2.weight"]).values[-1, 0]
        assert norm == pytest.approx(np.linalg.norm(plain[quantity.value]), rel=1e-4)
    assert history.curves(Quantity.ACTIVATION_GRADIENT, names=["2"]).known.all()


def test_a_sample_is_of_the_elements_that_the_format_defines(tmp_path):
    values = np.arange(1240, dtype=np.float32).reshape(31, 40)
    net = nn.Dense(40, 31, ms.Tensor(values), has_bias=False)
    optimizer = nn.SGD(net.trainable_params(), 0.1)
    with Monitor(net, optimizer, tmp_path):
        optimizer((ms.Tensor(values),))
    history = find_dump(tmp_path).logs[0].read()
    sample = values.ravel()[sample_of(values.size)].tobytes()
    assert history.curves(Quantity.WEIGHT, "fingerprint").values[0, 0] == zlib.crc32(sample)
    assert history.curves(Quantity.UPDATE, "ratio").values[0, 0] == pytest.approx(0.1, rel=1e-4)


def test_health(runs):
    result = result_of("health", runs / "sound")
    assert (result["verdict"], result["steps"], result["warnings"]) == ("clean", 7, [])
    assert site(first_suspect("health", runs / "blown")) == (5, 0, "2")


def test_the_task_grad_probe(runs):
    result = result_of("compare", runs / "probed", runs / "sound")
    assert result["agreement"]["2.weight"] == 1
