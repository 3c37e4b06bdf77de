"""Small PyTorch models with their MindSpore ports, and one captured training step of each."""

import runpy
from types import SimpleNamespace

import numpy as np
import torch

from probeboard.collector import Probe
from tests.support.corpus import ROOT

# It also gets MindSpore past its first failure under NumPy 2.
example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples/port_to_mindspore.py")))

import mindspore as ms  # noqa: E402
from mindspore import mint, nn, ops  # noqa: E402


class ConvNet(torch.nn.Module):
    shape = (4, 3, 8, 8)

    def __init__(self):
        super().__init__()
        self.conv1 = torch.nn.Conv2d(3, 6, 3, padding=1, bias=False)
        self.bn1 = torch.nn.BatchNorm2d(6)
        self.relu = torch.nn.ReLU(inplace=True)
        self.pool = torch.nn.MaxPool2d(2)
        self.conv2 = torch.nn.Conv2d(6, 6, 3, padding=1)
        self.bn2 = torch.nn.BatchNorm2d(6)
        self.fc = torch.nn.Linear(6, 5)

    def forward(self, x):
        x = self.pool(self.relu(self.bn1(self.conv1(x))))
        x = self.relu(self.bn2(self.conv2(x)) + x)
        return self.fc(torch.flatten(torch.nn.functional.adaptive_avg_pool2d(x, 1), 1))


class ConvPort(nn.Cell):
    def __init__(self, bug=None):
        super().__init__()
        self.stem = nn.SequentialCell(
            nn.Conv2d(3, 6, 3, pad_mode="pad", padding=1),
            nn.BatchNorm2d(6, momentum=0.1 if bug == "momentum" else 0.9),
            nn.ReLU(),
            (nn.AvgPool2d if bug == "pool" else nn.MaxPool2d)(2, 2),
        )
        self.convolution = nn.Conv2d(6, 6, 3, has_bias=True)
        self.norm = nn.BatchNorm2d(6, use_batch_statistics=False if bug == "frozen" else None)
        self.head = nn.Dense(6, 5)

    def construct(self, images):
        features = self.stem(images)
        features = ops.relu(self.norm(self.convolution(features)) + features)
        return self.head(features.mean((2, 3)))


class Mlp(torch.nn.Module):
    shape = (4, 16)

    def __init__(self):
        super().__init__()
        self.gate_proj, self.up_proj = (torch.nn.Linear(16, 24, bias=False) for _ in range(2))
        self.drop = torch.nn.Dropout(0.0)
        self.down_proj = torch.nn.Linear(24, 5)

    def forward(self, x):
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        first, second = torch.chunk(x, 2, -1)
        x = torch.cat([-second, first], -1) + x
        gated = torch.nn.functional.silu(self.gate_proj(x)) * self.up_proj(x)
        return self.down_proj(self.drop(gated))


class MlpPort(nn.Cell):
    def __init__(self, bug=None):
        super().__init__()
        self.bug = bug
        self.w1, self.w3 = (mint.nn.Linear(16, 24, bias=False) for _ in range(2))
        self.w2 = mint.nn.Linear(24, 5)

    def construct(self, x):
        x = mint.mul(x, mint.rsqrt(ops.mean(mint.square(x), -1, True) + 1e-6))
        first, second = x[:, :8], x[:, 8:]
        x = mint.add(x, mint.cat((second if self.bug == "sign" else mint.neg(second), first), -1))
        gate = self.w1(x)
        gate = ops.stop_gradient(gate) if self.bug == "detached" else gate
        return self.w2(mint.mul(gate * mint.sigmoid(gate), self.w3(x)))


class Encoder(torch.nn.Module):
    shape = (4, 6, 8)

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        self.out = torch.nn.Linear(8, 5)

    def forward(self, x):
        return self.out(self.layer(x)[:, 0])


class EncoderPort(nn.Cell):
    def __init__(self, bug=None):
        super().__init__()
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        self.classifier = nn.Dense(8, 5)

    def construct(self, x):
        return self.classifier(self.encoder(x)[:, 0])


class Attention(torch.nn.Module):
    """The key's share of the bias has no gradient, so Adam moves it by rounding errors alone."""

    shape = (4, 6, 16)

    def __init__(self):
        super().__init__()
        self.qkv, self.out = torch.nn.Linear(16, 48), torch.nn.Linear(16, 5)

    def forward(self, x):
        attended = torch.nn.functional.scaled_dot_product_attention(*self.qkv(x).split(16, -1))
        return self.out(attended.mean(1))


class AttentionPort(nn.Cell):
    def __init__(self, bug=None):
        super().__init__()
        self.c_attn, self.c_proj = nn.Dense(16, 48), nn.Dense(16, 5)

    def construct(self, x):
        query, key, value = ops.split(self.c_attn(x), 16, -1)
        weights = ops.softmax(ops.BatchMatMul(transpose_b=True)(query, key) / 4)
        return self.c_proj((weights @ value).mean(1))


PORTS = {
    "conv": (ConvNet, ConvPort),
    "mlp": (Mlp, MlpPort),
    "encoder": (Encoder, EncoderPort),
    "attention": (Attention, AttentionPort),
}
OPTIMIZERS = {
    "momentum": (
        lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9),
        lambda weights: nn.Momentum(weights, 0.1, 0.9),
    ),
    "adam": (
        lambda weights: torch.optim.Adam(weights, 1e-3),
        lambda weights: nn.Adam(weights, 1e-3),
    ),
    "decay": (
        lambda weights: torch.optim.SGD(weights, 0.1, weight_decay=0.01),
        lambda weights: nn.SGD(weights, 0.1, weight_decay=0.01),
    ),
}


def _original(name):
    torch.manual_seed(0)
    model, random = PORTS[name][0](), np.random.default_rng(0)
    return model, random.standard_normal(model.shape, np.float32), random.integers(5, size=4)


def capture_original(name, folder, optimizer="momentum", count=1, **options):
    model, batch, labels = _original(name)
    stepper = OPTIMIZERS[optimizer][0](model.parameters())
    with Probe(model, folder, **options) as probe:
        for _ in range(count):
            with probe.step():
                logits = model(torch.from_numpy(batch))
                torch.nn.CrossEntropyLoss()(logits, torch.from_numpy(labels)).backward()
                stepper.step()
                stepper.zero_grad()
    return folder


def capture_port(name, folder, bug=None, optimizer="momentum", count=1, **options):
    original, batch, labels = _original(name)
    network = PORTS[name][1](bug).set_train()
    for parameter, weight in zip(network.trainable_params(), original.parameters(), strict=True):
        parameter.set_data(ms.Tensor(weight.detach().numpy()))
    stepper = OPTIMIZERS[optimizer][1](network.trainable_params())
    train = nn.TrainOneStepCell(nn.WithLossCell(network, nn.CrossEntropyLoss()), stepper)
    with Probe(network, folder, **options) as probe:
        for _ in range(count):
            with probe.step():
                train(ms.Tensor(batch), ms.Tensor(labels, ms.int32))
    return folder
