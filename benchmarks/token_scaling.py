"""How capture and comparison by token grow with the tokens, and with the steps of decoding."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks.harness import PROBEBOARD, bytes_in, measure, print_table
from benchmarks.planted import layouts
from probeboard.collector import Probe

_VOCABULARY, _DOCUMENT = 1024, 256


def _llama(hidden: int, layers: int) -> Any:
    torch.manual_seed(0)
    sizes = {"hidden_size": hidden, "intermediate_size": 3 * hidden, "num_hidden_layers": layers}
    return LlamaForCausalLM(LlamaConfig(vocab_size=_VOCABULARY, num_attention_heads=4, **sizes))


@torch.no_grad()
def _record(path: Path, model: Any, layout: layouts.Layout, documents: Any, **options: Any) -> Path:
    with Probe(model, path, **options) as probe, probe.step():
        layout(model, documents)
    return path


def _documents(count: int, length: int) -> layouts.Documents:
    return torch.randint(_VOCABULARY, (count, length)).unbind()


def _growth(
    home: Path, title: str, layout: layouts.Layout, sizes: list[int], of: Callable[[int], Any]
) -> None:
    model, rows = _llama(64, 2), []
    for size in sizes:
        documents = of(size)
        target = _record(home / f"{title} {size}", model, layout, documents)
        golden = _record(home / f"{title} {size} golden", model, layouts.right_padded, documents)
        cost = measure([PROBEBOARD, "compare", target, golden])
        rows.append(
            (
                f"{size:,}",
                f"{bytes_in(target) / 1e6:.1f} MB",
                f"{cost.seconds:.1f} s",
                f"{cost.megabytes:.0f} MB",
            )
        )
    print_table([title, "Capture", "Time to compare", "Peak memory"], rows)
    print()


def _budget(home: Path) -> None:
    rows, documents = [], _documents(4096 // _DOCUMENT, _DOCUMENT)
    for hidden in (64, 256, 576):
        shares = []
        for dtype in (torch.float32, torch.bfloat16):
            model = _llama(hidden, 2).to(dtype)
            default, whole = (
                bytes_in(
                    _record(
                        home / f"{hidden} {dtype} {kept}",
                        model,
                        layouts.right_padded,
                        documents,
                        tensors=kept,
                    )
                )
                for kept in (False, True)
            )
            shares.append(f"1/{whole / default:.0f}")
        rows.append((hidden, *shares))
    print_table(["Hidden size, at 4,096 tokens", "Of the tensor dump, float32", "bfloat16"], rows)


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        _growth(
            home,
            "Tokens",
            layouts.micro_batches,
            [2048, 8192, 32768],
            lambda size: _documents(size // _DOCUMENT, _DOCUMENT),
        )
        _growth(
            home,
            "Decoding steps",
            layouts.decoded,
            [60, 250, 1000],
            lambda size: _documents(1, layouts.PROMPT + size),
        )
        _budget(home)
