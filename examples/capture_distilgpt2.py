"""Captures distilgpt2 in fp32 and in bf16 straight into a running server.

probeboard serve &
python examples/capture_distilgpt2.py --server http://127.0.0.1:8000
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from probeboard.collector import Probe, seed_all

MODEL = "distilbert/distilgpt2"
TEXT = "The loss was fine on one device and wrong on the other, and nobody could say why."
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def capture(precision: str, folder: Path, server: str | None) -> None:
    seed_all(0, dropout=False)
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(DTYPES[precision]).train()
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    name = f"distilgpt2 in {precision}"
    with Probe(model, folder / precision, server=server, name=name) as probe, probe.step():
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--server", help="without it, the captures only go to the folder")
    parser.add_argument("--folder", type=Path, default=Path("dumps/distilgpt2"))
    arguments = parser.parse_args()
    for precision in DTYPES:
        capture(precision, arguments.folder, arguments.server)
    print(f"Next: probeboard compare {arguments.folder / 'bf16'} {arguments.folder / 'fp32'}")


if __name__ == "__main__":
    main()
