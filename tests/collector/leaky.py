"""A program with a secret in each place that a run records. `python leaky.py FOLDER [ENDING]`."""

import sys

import torch
from torch import nn

from probeboard.collector import Monitor, OpCheck, Probe

CONFIG = {
    "hub_token": "canary1",
    "store": {"url": "postgres://me:canary2@db/runs", "password": 987654321},
    "argv": ["--key", "canary3"],
    "note": "Ask canary4 before a rerun",
    "attention": "sdpa",
    "eos_token": "</s>",
    "betas": (0.9, 0.95),
}


@torch.library.custom_op("leaky::tag", mutates_args=())
def tag(x: torch.Tensor, note: str) -> torch.Tensor:
    return x.clone()


class Client(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4))
        self.api_key = "canary5"
        self.reduction = "mean"

    def forward(self, x, question, history, *, token, mode, cache):
        return x * self.weight


def step(model):
    x, long = torch.arange(4.0), "The notes on canary6 go on. " * 9 + "".join(sys.argv[2:])
    cache = {"what did canary7 say today": 1}
    y = model(x, "Is canary8 ill?", long, token="canary9", mode="sum", cache=cache)
    y.sum().backward()  # password: canary10


if __name__ == "__main__":
    model, folder = Client(), sys.argv[1]
    with Probe(model, f"{folder}/capture", config=CONFIG) as probe, probe.step():
        step(model)
    optimizer = torch.optim.SGD([{"params": model.parameters(), "secret": "canary11"}], lr=0.5)
    with Monitor(model, optimizer, f"{folder}/monitor", config=CONFIG), OpCheck(f"{folder}/checks"):
        step(model)
        tag(torch.ones(2), "A note on canary12")
        optimizer.step()
