"""Small language models, and an engine that batches requests continuously."""

import copy
from functools import cache

import torch
from torch import nn

from benchmarks.planted.models import generator, shrunk
from benchmarks.planted.networks import VOCABULARY

WIDTH = 32


def documents(*lengths, seed=0):
    ids = torch.randint(3, VOCABULARY, (sum(lengths),), generator=generator(seed))
    return ids.split(lengths)


@cache
def _built(family, head):
    return shrunk(family, head, 0).model


def transformer(family="llama", head="CausalLM", dtype=torch.float32):
    model = copy.deepcopy(_built(family, head))
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    return model


def passes(result):
    assert result.verdict in ("noise", "identical"), str(result)
    return True


def told(result):
    return [statement.code for statement in (*result.doubts, *result.tokens)]


def places(suspect):
    return {(token.sequence, token.position) for token in suspect.tokens}


class Mixer(nn.Module):
    """Gives each token the mean of its sequence so far. `sums` is the cache, by sequence."""

    def __init__(self):
        super().__init__()
        self.value, self.out = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.sums = {}

    def forward(self, x, owners):
        means = []
        for value, owner in zip(self.value(x.reshape(-1, WIDTH)), owners, strict=True):
            total, count = self.sums.get(owner, (0, 0))
            self.sums[owner] = total, count = total + value, count + 1
            means.append(total / count)
        return self.out(torch.stack(means).view_as(x))


class TinyLM(nn.Module):
    """Takes flat tokens or rows of them. Nothing but `positions` tells whose token is whose."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.mixers = nn.Embedding(VOCABULARY, WIDTH), nn.ModuleList([Mixer(), Mixer()])
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.owners = None

    def forget(self):
        for mixer in self.mixers:
            mixer.sums = {}

    def forward(self, words, positions=None):
        x = self.embed(words)
        owners = self.owners or [row for row in range(len(words)) for _ in words[0]]
        for mixer in self.mixers:
            x = torch.tanh(x + 3 * mixer(x, owners))
        return self.head(x)

    def one_by_one(self, sequences):
        for sequence in sequences:
            self.forget()
            self(sequence[None])

    def serve(self, sequences, prompt, budget=8):
        """Feeds the first `prompt` tokens in chunks and the rest singly, in a changing order."""
        self.forget()
        done = dict.fromkeys(range(len(sequences)), 0)
        while done:
            batch, order = [], sorted(done, key=lambda n: (done[n] < prompt, (n * done[n]) % 3))
            for number in order:
                count = min(max(prompt - done[number], 1), budget - len(batch))
                batch += [(number, done[number] + offset) for offset in range(count)]
                done[number] += count
            self.owners = [number for number, _ in batch]
            ids = torch.stack([sequences[number][at] for number, at in batch])
            self(ids, torch.tensor([at for _, at in batch]))
            done = {number: at for number, at in done.items() if at < len(sequences[number])}
        self.owners = None
