"""Stores a data folder of the present formats, which every later release must open whole.

Run `python -m tools.freeze_format` before releasing a new migration or capture version. It
replaces the fixture of the last revision, so a revision that is released needs a new one first.
"""

import shutil
from json import dumps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks.planted import layouts
from probeboard import migrations
from probeboard.client.live import LiveUpload
from probeboard.collector import Probe
from probeboard.core.capture import CALLS_FILE
from probeboard.core.paths import files_below
from tests.support.corpus import Corpus
from tests.support.frozen import FOLDER, answers_about
from tests.support.server import Server, running_server
from tools.make_samples import shorten_paths


def main() -> None:
    with TemporaryDirectory() as scratch:
        frozen = Path(scratch, "frozen")
        with running_server(frozen / "data") as server:
            answers = fill(server, Path(scratch))
        (frozen / "answers.json").write_text(dumps(answers))
        for transient in ("locks", "scratch", "uploads"):
            shutil.rmtree(frozen / "data" / transient)
        (frozen / "data" / "reserve").unlink()
        print(shutil.make_archive(str(FOLDER / migrations.revisions()[-1]), "xztar", frozen))


def fill(server: Server, scratch: Path) -> dict[str, Any]:
    """A live capture, uploaded ones and a dump of msprobe's, with their analyses."""
    client = server.client
    capture(scratch / "target", 1e38)
    capture(scratch / "golden", 1.0)
    live = LiveUpload(scratch / "target", server.url)
    live.publish(*files_below(scratch / "target"))
    live.close()
    dump = Corpus(scratch)("pt26-dist-nan") / "target"
    for layout in (layouts.left_padded, layouts.right_padded):
        capture_tokens(scratch / layout.__name__, layout)
    names = "target", "golden", dump, "left_padded", "right_padded"
    runs = [client.upload(scratch / name) for name in names]
    made = {
        "runs": runs,
        "comparisons": [client.compare(*runs[:2]), client.compare(*runs[3:])],
        "overflow-analyses": [client.overflow(run) for run in (runs[0], runs[2])],
    }
    answers = {}
    for collection, subjects in made.items():
        for subject in subjects:
            answers.update(answers_about(server.http, collection, subject))
    return answers


def capture(folder: Path, scale: float) -> None:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU(), torch.nn.Linear(4, 2))
    model.get_parameter("2.weight").data *= scale
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with Probe(model, folder, tensors=True) as probe:
        for _ in range(2):
            with probe.step():
                model(torch.randn(3, 4)).square().mean().backward()
                optimizer.step()
    shorten_all_paths(folder)


def capture_tokens(folder: Path, layout: layouts.Layout) -> None:
    torch.manual_seed(0)
    sizes: dict[str, Any] = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=32, num_attention_heads=2, **sizes))
    with torch.no_grad(), Probe(model, folder, level="module") as probe, probe.step():
        layout(model, [torch.randint(3, 32, (length,)) for length in (5, 7)])
    shorten_all_paths(folder)


def shorten_all_paths(folder: Path) -> None:
    for file in folder.rglob(CALLS_FILE):
        shorten_paths(file)


if __name__ == "__main__":
    main()
