"""Ports a small transformer from PyTorch to MindSpore, and captures a training step of each.

python examples/port_to_mindspore.py --bug gelu
probeboard compare dumps/port/gelu dumps/port/pytorch

The port has other names and another nesting, and needs no mapping file.
"""

import argparse
import contextlib
from pathlib import Path

import mindspore as ms
import numpy as np
import torch
from mindspore import nn, ops
from numpy.typing import NDArray

from probeboard.collector import Probe

VOCABULARY, WIDTH, HEADS, LAYERS, LENGTH = 50, 32, 4, 2, 12
BUGS = {
    "transposed": "one weight is loaded transposed",
    "epsilon": "LayerNorm keeps MindSpore's default epsilon, 1e-7, where PyTorch's is 1e-5",
    "gelu": "GELU keeps MindSpore's default, the tanh form, where PyTorch's is exact",
}

# With NumPy 2, MindSpore 2.10 fails the first time that it converts a Python number.
with contextlib.suppress(SystemError):
    ms.Tensor([0.0]) + 1


class Attention(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (
            torch.nn.Linear(WIDTH, WIDTH) for _ in range(4)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            project(x).view(-1, LENGTH, HEADS, WIDTH // HEADS).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        scores = q @ k.transpose(-1, -2) * (WIDTH // HEADS) ** -0.5
        future = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)
        weights = scores.masked_fill(future, -torch.inf).softmax(-1)
        return self.o_proj((weights @ v).transpose(1, 2).reshape(x.shape))


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ln_1, self.attn = torch.nn.LayerNorm(WIDTH), Attention()
        self.ln_2, self.fc_in = torch.nn.LayerNorm(WIDTH), torch.nn.Linear(WIDTH, 4 * WIDTH)
        self.gelu, self.fc_out = torch.nn.GELU(), torch.nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attn(self.ln_1(x))
        return x + self.fc_out(self.gelu(self.fc_in(self.ln_2(x))))


class Original(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wte = torch.nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = torch.nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.ln_f = torch.nn.LayerNorm(WIDTH)
        self.lm_head = torch.nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.lm_head(self.ln_f(self.blocks(self.wte(tokens))))


def layer_norm(bug: str | None) -> nn.LayerNorm:
    return nn.LayerNorm((WIDTH,)) if bug == "epsilon" else nn.LayerNorm((WIDTH,), epsilon=1e-5)


class SelfAttention(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (nn.Dense(WIDTH, WIDTH) for _ in range(4))
        self.mask = ms.Tensor(np.triu(np.full((LENGTH, LENGTH), -1e9, np.float32), 1))

    def construct(self, hidden: ms.Tensor) -> ms.Tensor:
        shape = (-1, LENGTH, HEADS, WIDTH // HEADS)
        key = self.key(hidden).reshape(shape).transpose(0, 2, 3, 1)
        query = self.query(hidden).reshape(shape).transpose(0, 2, 1, 3)
        value = self.value(hidden).reshape(shape).transpose(0, 2, 1, 3)
        scores = ops.matmul(query / (WIDTH // HEADS) ** 0.5, key) + self.mask
        context = ops.matmul(ops.softmax(scores, -1), value)
        return self.output(context.transpose(0, 2, 1, 3).reshape(hidden.shape))


class FeedForward(nn.Cell):
    def __init__(self, bug: str | None) -> None:
        super().__init__()
        self.mapping = nn.Dense(WIDTH, 4 * WIDTH)
        self.activation = nn.GELU() if bug == "gelu" else nn.GELU(approximate=False)
        self.projection = nn.Dense(4 * WIDTH, WIDTH)

    def construct(self, hidden: ms.Tensor) -> ms.Tensor:
        return self.projection(self.activation(self.mapping(hidden)))


class DecoderLayer(nn.Cell):
    def __init__(self, bug: str | None) -> None:
        super().__init__()
        self.attention_norm, self.attention = layer_norm(bug), SelfAttention()
        self.ffn_norm, self.feed_forward = layer_norm(bug), FeedForward(bug)

    def construct(self, hidden: ms.Tensor) -> ms.Tensor:
        hidden = self.attention(self.attention_norm(hidden)) + hidden
        return self.feed_forward(self.ffn_norm(hidden)) + hidden


class Port(nn.Cell):
    def __init__(self, bug: str | None) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.CellList([DecoderLayer(bug) for _ in range(LAYERS)])
        self.final_norm, self.classifier = layer_norm(bug), nn.Dense(WIDTH, VOCABULARY)

    def construct(self, tokens: ms.Tensor) -> ms.Tensor:
        hidden = self.embedding(tokens)
        for layer in self.layers:
            hidden = layer(hidden)
        return self.classifier(self.final_norm(hidden))


def original_and_batch() -> tuple[Original, NDArray[np.int64], NDArray[np.int64]]:
    torch.manual_seed(0)
    text = np.random.default_rng(0).integers(VOCABULARY, size=(2, LENGTH + 1))
    return Original(), text[:, :-1].copy(), text[:, 1:].flatten()


def capture_original(folder: Path, **options: object) -> Path:
    model, tokens, labels = original_and_batch()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with Probe(model, folder, **options) as probe, probe.step():
        logits = model(torch.from_numpy(tokens)).reshape(-1, VOCABULARY)
        torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels)).backward()
        optimizer.step()
    return folder


def capture_port(folder: Path, bug: str | None = None, **options: object) -> Path:
    original, tokens, labels = original_and_batch()
    network = Port(bug).set_train()
    for parameter, weight in zip(network.trainable_params(), original.parameters(), strict=True):
        is_transposed = bug == "transposed" and parameter.name == "layers.1.attention.value.weight"
        parameter.set_data(ms.Tensor((weight.T if is_transposed else weight).detach().numpy()))
    optimizer = nn.SGD(network.trainable_params(), learning_rate=0.1)

    def loss_of(tokens: ms.Tensor, labels: ms.Tensor) -> ms.Tensor:
        return ops.cross_entropy(network(tokens).reshape(-1, VOCABULARY), labels)

    loss_and_gradients = ms.value_and_grad(loss_of, None, optimizer.parameters)
    with Probe(network, folder, **options) as probe, probe.step():
        _, gradients = loss_and_gradients(ms.Tensor(tokens, ms.int32), ms.Tensor(labels, ms.int32))
        optimizer(gradients)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--bug", choices=BUGS, help="; ".join(map(": ".join, BUGS.items())))
    parser.add_argument("--folder", type=Path, default=Path("dumps/port"))
    arguments = parser.parse_args()
    golden = capture_original(arguments.folder / "pytorch")
    target = capture_port(arguments.folder / (arguments.bug or "faithful"), arguments.bug)
    print(f"Next: probeboard compare {target} {golden}")


if __name__ == "__main__":
    main()
