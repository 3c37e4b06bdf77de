"""Small networks in plain torch that are neither transformers nor classifiers of the usual kind.

Each takes a batch of tokens or of images, and gives scores.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.planted.networks import CLASSES, HEADS, HIDDEN, VOCABULARY


def _conv_block(before: int, after: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, 3, padding=1), nn.GroupNorm(4, after), nn.SiLU())


def _mlp(width: int, activation: type[nn.Module] = nn.GELU) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, 2 * width), activation(), nn.Dropout(0.1), nn.Linear(2 * width, width)
    )


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down1, self.down2 = _conv_block(3, 8), _conv_block(8, 16)
        self.middle, self.up2, self.up1 = (_conv_block(*n) for n in ((16, 16), (32, 8), (16, 8)))
        self.widen = nn.ConvTranspose2d(8, 8, 2, 2)
        self.head = nn.Conv2d(8, CLASSES, 1)

    def forward(self, images: Tensor) -> Tensor:
        fine = self.down1(images)
        coarse = self.down2(F.avg_pool2d(fine, 2))
        middle = F.interpolate(self.middle(F.max_pool2d(coarse, 2)), scale_factor=2.0)
        coarse = self.widen(self.up2(torch.cat([middle, coarse], 1)))
        return self.head(self.up1(torch.cat([coarse, fine], 1))).logsumexp((2, 3))


class Mixer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, HIDDEN, 4, 4)
        self.norms = nn.ModuleList(nn.LayerNorm(HIDDEN) for _ in range(4))
        self.across = nn.ModuleList(_mlp(16) for _ in range(2))
        self.within = nn.ModuleList(_mlp(HIDDEN) for _ in range(2))
        self.head = nn.Linear(HIDDEN, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).mT
        for layer, (across, within) in enumerate(zip(self.across, self.within, strict=True)):
            x = x + across(self.norms[2 * layer](x).mT).mT
            x = x + within(self.norms[2 * layer + 1](x))
        return self.head(x.mean(1))


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1), nn.InstanceNorm2d(8, affine=True), nn.LeakyReLU(0.2),
            nn.Conv2d(8, 16, 3, 2, 1), nn.ELU(), nn.Flatten(), nn.Linear(256, HIDDEN), nn.Tanh(),
        )  # fmt: skip
        self.decoder = nn.Sequential(
            nn.Linear(HIDDEN, 256), nn.Unflatten(1, (16, 4, 4)), nn.PixelShuffle(2),
            nn.Conv2d(4, 8, 3, padding=1), nn.Mish(), nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.Conv2d(8, 3, 3, padding=1), nn.Sigmoid(),
        )  # fmt: skip
        self.head = nn.Linear(HIDDEN, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        code = self.encoder(images)
        misfit = (self.decoder(code) - images.sigmoid()).square().mean((1, 2, 3))
        return self.head(code) / (misfit[:, None] + 0.5)


class _Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.norm = nn.Embedding(VOCABULARY, HIDDEN), nn.LayerNorm(HIDDEN)
        self.head = nn.Linear(HIDDEN, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.mix(self.norm(self.embed(tokens))))

    def mix(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class WaveNet(_Tagger):
    def __init__(self) -> None:
        super().__init__()
        self.dilated = nn.ModuleList(
            nn.Conv1d(HIDDEN, 2 * HIDDEN, 3, padding=gap, dilation=gap) for gap in (1, 2, 4)
        )
        self.skips = nn.ModuleList(nn.Conv1d(HIDDEN, HIDDEN, 1) for _ in range(3))
        self.act = nn.PReLU()

    def mix(self, x: Tensor) -> Tensor:
        x, total = x.mT, 0
        for dilated, skip in zip(self.dilated, self.skips, strict=True):
            signal, gate = dilated(x).chunk(2, 1)
            fresh = skip(signal.tanh() * gate.sigmoid())
            x, total = x + fresh, total + fresh
        return self.act(total).mT


class GraphNet(_Tagger):
    """Tokens are the nodes of a fixed graph."""

    def __init__(self) -> None:
        super().__init__()
        self.messages = nn.ModuleList(_mlp(HIDDEN, nn.ReLU) for _ in range(2))
        self.updates = nn.ModuleList(nn.Linear(2 * HIDDEN, HIDDEN) for _ in range(2))
        self.norms = nn.ModuleList(nn.RMSNorm(HIDDEN, 1e-6) for _ in range(2))

    def mix(self, x: Tensor) -> Tensor:
        nodes = x.flatten(0, 1)
        edges = torch.arange(3 * len(nodes))
        senders, receivers = edges * 7 % len(nodes), edges**2 % len(nodes)
        for message, update, norm in zip(self.messages, self.updates, self.norms, strict=True):
            sent = message(nodes[senders]).to(nodes.dtype)
            heard = torch.zeros_like(nodes).index_add(0, receivers, sent)
            nodes = norm(nodes + update(torch.cat([nodes, heard], -1)))
        return nodes.view_as(x)


class AttentiveGRU(_Tagger):
    def __init__(self) -> None:
        super().__init__()
        self.reader = nn.GRU(HIDDEN, HIDDEN // 2, batch_first=True, bidirectional=True)
        self.writer = nn.LSTMCell(2 * HIDDEN, HIDDEN)
        self.keys, self.query = nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, HIDDEN)
        self.score = nn.Sequential(nn.Tanh(), nn.Linear(HIDDEN, 1))

    def mix(self, x: Tensor) -> Tensor:
        memory = self.reader(x)[0]
        keys, state, written = self.keys(memory), (memory[:, -1], memory[:, 0]), []
        for token in x.unbind(1):
            weights = self.score(keys + self.query(state[0])[:, None]).softmax(1)
            state = self.writer(torch.cat([token, (weights * memory).sum(1)], -1), state)
            written.append(state[0])
        return torch.stack(written, 1)


class Translator(_Tagger):
    """torch's own transformer."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Transformer(HIDDEN, HEADS, 2, 2, 2 * HIDDEN, 0.0, batch_first=True)

    def mix(self, x: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1], dtype=x.dtype)
        return self.body(x, x.flip(1), tgt_mask=mask, tgt_is_causal=True)


class Recommender(_Tagger):
    def __init__(self) -> None:
        super().__init__()
        self.crosses = nn.ModuleList(nn.Linear(HIDDEN, HIDDEN) for _ in range(2))
        self.deep = nn.Sequential(
            nn.Linear(HIDDEN, HIDDEN), nn.BatchNorm1d(HIDDEN), nn.ReLU(), _mlp(HIDDEN, nn.Softplus)
        )
        self.join = nn.Bilinear(HIDDEN, HIDDEN, HIDDEN)

    def mix(self, x: Tensor) -> Tensor:
        first = crossed = x.flatten(0, 1)
        for cross in self.crosses:
            crossed = first * cross(crossed) + crossed
        deep = self.deep(first).to(x.dtype)
        return self.join(F.normalize(crossed, dim=-1).to(x.dtype), deep).view(x.shape)
