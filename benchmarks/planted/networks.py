"""Small networks in plain torch, for the kinds of model that are not transformers' own."""

import torch
import torch.nn.functional as F
from torch import nn

VOCABULARY, HIDDEN, HEADS, CLASSES = 96, 32, 4, 10


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1)
        self.norm1 = nn.BatchNorm2d(channels)
        self.act = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.relu(x + self.norm2(self.conv2(self.act(self.norm1(self.conv1(x))))))


class ConvNet(nn.Module):
    def __init__(self, channels: int = 12) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, channels, 3, padding=1)
        self.block1, self.block2 = ResidualBlock(channels), ResidualBlock(channels)
        self.pool = nn.MaxPool2d(2)
        self.squeeze = nn.AdaptiveAvgPool2d(2)
        self.head = nn.Linear(4 * channels, CLASSES)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.block2(self.pool(self.block1(self.stem(images))))
        return self.head(self.squeeze(features).flatten(1))


class GatedCell(nn.Module):
    """A GRU written out, so that each time step is a run of operators."""

    def __init__(self) -> None:
        super().__init__()
        self.gates = nn.Linear(2 * HIDDEN, 2 * HIDDEN)
        self.candidate = nn.Linear(2 * HIDDEN, HIDDEN)

    def forward(self, x: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        reset, keep = torch.sigmoid(self.gates(torch.cat([x, state], -1))).chunk(2, -1)
        fresh = torch.tanh(self.candidate(torch.cat([x, reset * state], -1)))
        return keep * state + (1 - keep) * fresh


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, HIDDEN)
        self.norm = nn.LayerNorm(HIDDEN)
        self.lstm = nn.LSTM(HIDDEN, HIDDEN, num_layers=2, batch_first=True)
        self.cell = GatedCell()
        self.head = nn.Linear(HIDDEN, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        with torch.backends.mkldnn.flags(enabled=False):  # its LSTM fails under autocast
            sequence, _ = self.lstm(self.norm(self.embed(tokens)))
        states = [torch.zeros_like(sequence[:, 0])]
        for x in sequence.unbind(1):
            states.append(self.cell(x, states[-1]))
        return self.head(torch.stack(states[1:], 1))


def _feed_forward() -> nn.Module:
    return nn.Sequential(nn.Linear(HIDDEN, 2 * HIDDEN), nn.GELU(), nn.Linear(2 * HIDDEN, HIDDEN))


class Switch(nn.Module):
    """Sends each token to one expert."""

    def __init__(self, experts: int = 4) -> None:
        super().__init__()
        self.router = nn.Linear(HIDDEN, experts, bias=False)
        self.experts = nn.ModuleList(_feed_forward() for _ in range(experts))

    def choose(self, shares: torch.Tensor) -> torch.Tensor:
        return shares.argmax(-1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shares = self.router(x).softmax(-1)
        choice, mixed = self.choose(shares), torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            chosen = choice == number
            mixed[chosen] = (expert(x[chosen]) * shares[chosen][:, number, None]).to(x.dtype)
        return mixed


class SwitchNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, HIDDEN)
        self.norm = nn.LayerNorm(HIDDEN)
        self.encoder = nn.TransformerEncoderLayer(HIDDEN, HEADS, 2 * HIDDEN, 0.0, batch_first=True)
        self.first, self.second = Switch(), Switch()
        self.head = nn.Linear(HIDDEN, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.encoder(self.norm(self.embed(tokens)))
        x = x + self.first(x)
        return self.head(x + self.second(x))
